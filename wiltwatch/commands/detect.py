"""wiltwatch detect: detect crowns in local files, without the server."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from wiltwatch.commands.options import Crs, Gsd
from wiltwatch_app.core.errors import InvalidInputError


def detect_trees(
    paths: Annotated[
        list[Path],
        typer.Argument(
            exists=True, help="Images or folders, with any world files, position lists or elevation models."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="FILE.json or FILE.geojson.")
    ],
    gsd: Gsd = None,
    crs: Crs = None,
    model: Annotated[Path | None, typer.Option(help="A folder that `wiltwatch train` wrote.")] = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Overrides the model's threshold.")
    ] = None,
    trees: Annotated[
        bool, typer.Option("--trees", help="Link overlapping images, and write one record for each tree.")
    ] = False,
) -> None:
    """Find suspected trees in images. A bad file fails alone, and makes the exit status 1."""
    from wiltwatch_app.geo.base import UNCONFIRMED_SOURCES
    from wiltwatch_app.imagery.batch_detection import collect_batch, detect_batch
    from wiltwatch_app.imagery.georeferencing import MetadataOverrides
    from wiltwatch_app.jobs.service import parse_crs, parse_gsd
    from wiltwatch_app.trees.batch_linking import link_batch
    from wiltwatch_models.core.atomic_write import write_atomically
    from wiltwatch_models.inference.model import Model

    if output.suffix.lower() not in (".json", ".geojson"):
        raise InvalidInputError(f"--output must end in .json or .geojson, and {output.name} does not.")
    overrides = MetadataOverrides(
        gsd_m=None if gsd is None else parse_gsd(gsd), crs=None if crs is None else parse_crs(crs)
    )
    batch = collect_batch(paths, overrides)
    for warning in batch.warnings:
        _print_to_stderr(f"Warning: {warning}")
    loaded_model = Model.load(model)
    results = []
    try:
        # Open the output first, so that an unwritable directory fails before inference starts.
        with (
            write_atomically(output) as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
            TemporaryDirectory(ignore_cleanup_errors=True) as cache_directory,
        ):
            for result in detect_batch(loaded_model, batch, Path(cache_directory), min_score):
                if result.error:
                    _print_to_stderr(f"Error: {result.error}")
                else:
                    results.append(result)
                    _print_to_stderr(
                        f"{result.name}: {len(result.detections)} found. {result.note or ''}".rstrip()
                    )
            if not results:
                raise InvalidInputError(f"No image could be read, so {output} was not written.")
            detections = [detection for result in results for detection in result.detections]
            records = [
                item.model_dump(mode="json") for item in (link_batch(results) if trees else detections)
            ]
            is_geojson = output.suffix.lower() == ".geojson"
            json.dump(_build_feature_collection(records) if is_geojson else records, file, ensure_ascii=False)
            file.write("\n")
    except OSError as error:
        raise InvalidInputError(f"{output} cannot be written: {error.strerror}.") from error
    placements = [result.metadata.placement for result in results if result.metadata]
    if count := sum(placement.source in UNCONFIRMED_SOURCES for placement in placements if placement):
        _print_to_stderr(
            f"Warning: nothing confirms the height of {count} of the photos, so their positions may be "
            "tens of metres off. Add the photos that overlap them, or an elevation model."
        )
    record_name = "trees" if trees else "detections"
    _print_to_stderr(f"Wrote {len(records)} {record_name} from {len(results)} images to {output}.")
    if len(results) < len(batch.images):
        raise typer.Exit(1)


def _print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def _build_feature_collection(records: list[dict[str, Any]]) -> dict[str, Any]:
    from geojson_pydantic import Point
    from geojson_pydantic.types import Position2D

    from wiltwatch_app.geo.features import Feature, Features

    features = [
        Feature(
            type="Feature",
            geometry=None
            if record["lon"] is None
            else Point(type="Point", coordinates=Position2D(record["lon"], record["lat"])),
            properties=record,
        )
        for record in records
    ]
    return Features(type="FeatureCollection", features=features).model_dump(mode="json")

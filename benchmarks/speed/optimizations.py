"""Measures the combined accuracy loss of all inference tuning."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import rasterio
from PIL import Image

from benchmarks.speed.cases import write_mosaic, write_photo
from benchmarks.speed.tables import print_table
from benchmarks.speed.tiled_forest import GSD_M, TILE_PX, ForestGenerator
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, Tuning
from wiltwatch_models.core.source import ArraySource, Pixels, Window, resample_image
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.evaluation.metrics import MatchResult, compute_metrics, evaluate_image, match_detections
from wiltwatch_models.inference.engines.onnx_engine import OnnxEngine
from wiltwatch_models.inference.model import Model

DATASET_NAMES = ("laoshan", "pdt", "discoloured", "lookalikes")
_SCENE_PX = 640
_FILE_FORMATS = ((0.08, ".jpg"), (0.03, ".jpg"), (0.05, ".tif")) * 2


class _AreaResampledSource(ArraySource):
    """An image decoded at full resolution and downscaled with `cv2.INTER_AREA`."""

    def read(self, window: Window, size: tuple[int, int]) -> Pixels:
        return np.asarray(
            cv2.resize(self.pixels[window.slices], size, interpolation=cv2.INTER_AREA), np.uint8
        )


def compare_tuned_accuracy(data_directory: Path, model_directory: Path | None) -> None:
    tuned_model = Model.load(model_directory)
    untuned_model = Model(
        tuned_model.card.model_copy(update={"tuning": Tuning()}),
        OnnxEngine(model_directory or STARTER_DIRECTORY),
    )

    def evaluate_val_splits() -> Iterator[tuple[MatchResult, MatchResult]]:
        for dataset in (Dataset(data_directory / name) for name in DATASET_NAMES):
            for example in map(dataset.read_example, dataset.list_names("val")):
                yield evaluate_image(untuned_model, example), evaluate_image(tuned_model, example)

    def evaluate_isolated_crowns() -> Iterator[tuple[MatchResult, MatchResult]]:
        with TemporaryDirectory() as temporary_directory:
            for example, file in _generate_isolated_crowns(
                ForestGenerator.from_dataset(Dataset(data_directory / "laoshan"), "val", "test"),
                Path(temporary_directory),
            ):
                untuned_detections = untuned_model.detect(
                    _AreaResampledSource(_decode_full_image(file)), example.gsd_m, min_score=0
                )
                with open_image(file, file.name) as reader:
                    tuned_detections = tuned_model.detect(reader, example.gsd_m, min_score=0)
                yield (
                    match_detections(untuned_detections, example),
                    match_detections(tuned_detections, example),
                )

    def build_row(title: str, pairs: Iterator[tuple[MatchResult, MatchResult]]) -> list[object]:
        untuned_metrics, tuned_metrics = (
            compute_metrics(list(match_results), tuned_model.card.threshold, include_masks=False)
            for match_results in zip(*pairs, strict=True)
        )
        cells = (
            f"{value:.3f}"
            for value in (
                untuned_metrics.ap50,
                tuned_metrics.ap50,
                untuned_metrics.recall,
                tuned_metrics.recall,
            )
        )
        return [title, untuned_metrics.crowns, *cells]

    print_table(
        f"Accuracy of model {tuned_model.card.version}, untuned and tuned ({tuned_model.card.tuning}).",
        [
            "On",
            "Crowns",
            "AP50 untuned",
            "Tuned",
            "Recall untuned",
            "Tuned",
        ],
        [
            build_row("The four val splits, pooled", evaluate_val_splits()),
            build_row("Lone crowns, from files at 8, 5 and 3 cm", evaluate_isolated_crowns()),
        ],
    )


def _generate_isolated_crowns(generator: ForestGenerator, directory: Path) -> Iterator[tuple[Example, Path]]:
    """Yield each tile embedded in healthy forest, at several positions and in each of `_FILE_FORMATS`."""
    rng = np.random.default_rng(0)
    for tile, (gsd_m, suffix) in product(generator.tiles, _FILE_FORMATS):
        pixels = generator.render_healthy_forest(_SCENE_PX, _SCENE_PX, rng)
        x, y = rng.integers(_SCENE_PX - TILE_PX, size=2)
        pixels[y : y + TILE_PX, x : x + TILE_PX] = tile.pixels
        side = round(_SCENE_PX * GSD_M / gsd_m)
        pixels = resample_image(pixels, (side, side))
        objects = [
            replace(annotation, box=tuple(np.add(annotation.box, (x, y) * 2) * side / _SCENE_PX))
            for annotation in tile.objects
        ]
        file = directory / f"scene{suffix}"
        if suffix == ".tif":
            write_mosaic(file, pixels, side, gsd_m)
        else:
            write_photo(file, pixels)
        yield Example(tile.name, pixels, objects, None, gsd_m), file


def _decode_full_image(file: Path) -> Pixels:
    if file.suffix == ".jpg":
        return np.asarray(Image.open(file))
    with rasterio.open(file) as mosaic:
        return np.dstack(mosaic.read())

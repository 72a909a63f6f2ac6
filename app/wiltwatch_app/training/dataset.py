"""Construction of the training dataset from the reviewed images of all surveys except the sample."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import select

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.database import Database
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.labels.exports.annotations import ReviewedImage, iter_reviewed_images
from wiltwatch_app.labels.exports.archive import extract_tiles, iter_index_files
from wiltwatch_app.labels.exports.crowns import LABEL_BY_CLASS
from wiltwatch_app.labels.exports.tiling import Tile, build_sample_grid, plan_tiles
from wiltwatch_app.labels.splits import Split
from wiltwatch_models.core.atomic_write import write_atomically
from wiltwatch_models.core.source import Window
from wiltwatch_models.datasets.voc import TileOrigin

# The trainer caches its tiles on disk, at about 8 MB per hectare, and finally runs detection on all of val.
MAX_AREA_HA = {Split.TRAIN: 150.0, Split.VAL: 30.0}
_WINDOWS_FILE = "windows.json"


class TrainingWindows(BaseModel):
    """The windows that a model was trained on, keyed by the image's SHA-256."""

    windows: dict[str, list[Window]]


class _TileCandidate(NamedTuple):
    """A candidate tile. Sorts labelled tiles first, then in a deterministic pseudo-random order."""

    is_empty: bool
    shuffle_key: bytes
    image_id: int
    tile: Tile
    area_ha: float


class _SelectedTiles(NamedTuple):
    reviewed_image: ReviewedImage
    tiles: list[Tile]


def iter_non_sample_images(database: Database) -> Iterator[ReviewedImage]:
    """Yield the reviewed images of all surveys, newest survey first, except the synthetic sample."""
    with database.open_read_session() as db:
        survey_ids = db.scalars(select(Survey.id).where(~Survey.sample).order_by(Survey.id.desc())).all()
    for survey_id in survey_ids:
        yield from iter_reviewed_images(database, survey_id)


def prepare_training_dataset(
    context: AppContext, dataset_directory: Path, on_progress: Callable[[float], None]
) -> TrainingWindows:
    """Write the train and val splits as VOC. A resumed training reuses a complete `dataset_directory`."""
    windows_path = dataset_directory / _WINDOWS_FILE
    if not windows_path.exists():
        training_windows = _write_dataset(
            context, dataset_directory, _select_tiles(context.database), on_progress
        )
        with write_atomically(windows_path) as path:
            path.write_text(training_windows.model_dump_json())
    return TrainingWindows.model_validate_json(windows_path.read_bytes())


def _select_tiles(database: Database) -> list[_SelectedTiles]:
    candidates: dict[bytes, _TileCandidate] = {}
    selections: dict[int, _SelectedTiles] = {}
    for reviewed_image in iter_non_sample_images(database):
        image = reviewed_image.image
        selections[image.id] = _SelectedTiles(reviewed_image, [])
        pixel_area_ha = image.effective_gsd_m**2 / 1e4
        for tile in plan_tiles(
            (image.width, image.height),
            reviewed_image.crowns,
            reviewed_image.checked_areas,
            reviewed_image.get_splits,
        ):
            window = tile.window
            # The tile of a tree on a split boundary may extend across that boundary.
            if tile.split is Split.TEST or Split.TEST in reviewed_image.get_splits(build_sample_grid(window)):
                continue
            is_empty = not any(
                crown.annotation_class in LABEL_BY_CLASS
                for crown in reviewed_image.crowns.query_window(window)
            )
            shuffle_key = hashlib.sha256(f"{image.sha256} {tuple(window)}".encode()).digest()
            candidates.setdefault(
                shuffle_key,
                _TileCandidate(
                    is_empty, shuffle_key, image.id, tile, window.width * window.height * pixel_area_ha
                ),
            )
    remaining_ha = dict(MAX_AREA_HA)
    for candidate in sorted(candidates.values()):
        if remaining_ha[candidate.tile.split] > 0:
            remaining_ha[candidate.tile.split] -= candidate.area_ha
            selections[candidate.image_id].tiles.append(candidate.tile)
    if remaining_ha[Split.TRAIN] == MAX_AREA_HA[Split.TRAIN]:
        raise ConflictError(
            "training_no_trees",
            t"No reviewed tree is left on ground that is for training. Review more, then retrain.",
        )
    return [selection for selection in selections.values() if selection.tiles]


def _write_dataset(
    context: AppContext,
    dataset_directory: Path,
    selections: list[_SelectedTiles],
    on_progress: Callable[[float], None],
) -> TrainingWindows:
    def write_file(name: str, content: bytes) -> None:
        context.storage.check_free_space(len(content))
        with write_atomically(dataset_directory / name) as path:
            path.write_bytes(content)

    origins: dict[str, TileOrigin] = {}
    stems: dict[str, list[str]] = {split: [] for split in MAX_AREA_HA}
    windows = defaultdict(list)
    tile_count = sum(len(selection.tiles) for selection in selections)
    for reviewed_image, tiles in selections:
        for encoded_tile in extract_tiles(context.storage, reviewed_image, tiles):
            for name, content in encoded_tile.files:
                write_file(name, content)
            origins[encoded_tile.stem] = encoded_tile.origin
            stems[encoded_tile.tile.split].append(encoded_tile.stem)
            windows[reviewed_image.image.sha256].append(encoded_tile.tile.window)
            on_progress(len(origins) / tile_count)
    for name, content in iter_index_files(stems, origins):
        write_file(name, content)
    return TrainingWindows(windows=windows)

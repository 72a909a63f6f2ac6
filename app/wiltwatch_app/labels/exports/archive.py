"""The VOC zip archive, in the directory layout that torchvision expects."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.zip_stream import stream_zip
from wiltwatch_app.labels.exports.annotations import ReviewedImage, iter_reviewed_images
from wiltwatch_app.labels.exports.crowns import AnnotationClass, compute_fraction_inside
from wiltwatch_app.labels.exports.rendering import LabelledTile, label_tile
from wiltwatch_app.labels.exports.tiling import Tile, plan_tiles
from wiltwatch_app.labels.splits import Split, build_image_sets
from wiltwatch_app.storage import Storage
from wiltwatch_app.tiles.derived_files import open_original
from wiltwatch_models.datasets.voc import (
    MANIFEST_NAME,
    MASK_DISEASED,
    MASK_VOID,
    Manifest,
    TileOrigin,
    serialize_annotation,
)

# torchvision accepts a test split only for the year 2007.
VOC_ROOT = "VOCdevkit/VOC2007"

# The VOC devkit's palette, so that masks are viewable.
_PALETTE = np.zeros((256, 3), np.uint8)
_PALETTE[MASK_DISEASED] = (128, 0, 0)
_PALETTE[MASK_VOID] = (224, 224, 192)


class ExtractedTile(NamedTuple):
    tile: Tile
    stem: str
    origin: TileOrigin
    files: Iterator[tuple[str, bytes]]


def write_voc(context: AppContext, survey_id: int) -> Iterator[bytes]:
    return stream_zip(
        (f"{VOC_ROOT}/{name}", content) for name, content in _iter_archive_members(context, survey_id)
    )


def _iter_archive_members(context: AppContext, survey_id: int) -> Iterator[tuple[str, bytes]]:
    origins: dict[str, TileOrigin] = {}
    stems: defaultdict[Split, list[str]] = defaultdict(list)
    tree_counts: Counter[Split] = Counter()
    for reviewed in iter_reviewed_images(context.database, survey_id):
        image = reviewed.image
        tiles = plan_tiles(
            (image.width, image.height), reviewed.crowns, reviewed.checked_areas, reviewed.get_splits
        )
        for extracted in extract_tiles(context.storage, reviewed, tiles):
            yield from extracted.files
            origins[extracted.stem] = extracted.origin
            stems[extracted.tile.split].append(extracted.stem)
            crowns = reviewed.crowns.query_window(extracted.tile.window)
            tree_counts[extracted.tile.split] += sum(
                crown.annotation_class is AnnotationClass.DISEASED for crown in crowns
            )
    yield from iter_index_files(build_image_sets(stems, tree_counts), origins)


def extract_tiles(
    storage: Storage, reviewed: ReviewedImage, tiles: Sequence[Tile]
) -> Iterator[ExtractedTile]:
    image = reviewed.image
    with open_original(storage, image) as reader:
        for tile in tiles:
            window, (width, height) = tile.window, tile.size
            pixels = reader.read(window, tile.size)
            if pixels is None:
                pixels = np.zeros((height, width, 3), np.uint8)
            # The image name is not used: it repeats across memory cards and may contain any character.
            stem = "_".join(map(str, (image.sha256[:12], *window)))
            gsd_m = image.known_gsd_m and image.known_gsd_m * (window.width / width)
            files = _iter_tile_files(stem, label_tile(pixels, window, reviewed.crowns.query_window(window)))
            is_checked = any(compute_fraction_inside(window, area) == 1 for area in reviewed.checked_areas)
            origin = TileOrigin(source=image.name, gsd_m=gsd_m, window=window, checked=is_checked)
            yield ExtractedTile(tile, stem, origin, files)


def iter_index_files(
    stems_by_set: dict[str, list[str]], origins: dict[str, TileOrigin]
) -> Iterator[tuple[str, bytes]]:
    for name, stems in stems_by_set.items():
        for task in ("Main", "Segmentation"):
            yield f"ImageSets/{task}/{name}.txt", "".join(f"{stem}\n" for stem in stems).encode()
    yield MANIFEST_NAME, Manifest(tiles=origins).model_dump_json(indent=1).encode()


def _iter_tile_files(stem: str, tile: LabelledTile) -> Iterator[tuple[str, bytes]]:
    mask = PIL.Image.fromarray(tile.mask)
    mask.putpalette(_PALETTE.tobytes())
    # Crowns are distinguished by colour, so chroma subsampling is disabled.
    yield (
        f"JPEGImages/{stem}.jpg",
        _encode_image(PIL.Image.fromarray(tile.pixels), "JPEG", quality=95, subsampling=0),
    )
    yield f"Annotations/{stem}.xml", serialize_annotation(tile.annotation, f"{stem}.jpg")
    yield f"SegmentationClass/{stem}.png", _encode_image(mask, "PNG", compress_level=1)


def _encode_image(image: PIL.Image.Image, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()

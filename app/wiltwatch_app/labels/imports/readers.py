"""Parsing and validation of each labelled image of an import, before anything is stored."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from PIL import ExifTags

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.images import Image
from wiltwatch_app.imagery.exif import read_tiff_exif
from wiltwatch_app.imagery.file_names import get_image_keys
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.nodata import ValidDataTracker
from wiltwatch_app.imagery.readers import MAX_PHOTO_PIXELS, ImageReader, detect_driver, open_image
from wiltwatch_app.imagery.sidecars import build_name_index
from wiltwatch_app.jobs.service import sanitize_file_name
from wiltwatch_app.labels.imports.splits import read_dataset_splits
from wiltwatch_app.labels.splits import Split
from wiltwatch_app.storage import IncomingFile, StagedFile, Storage
from wiltwatch_app.tiles.derived_files import require_inspected_image
from wiltwatch_models.core.boxes import Floats, get_enclosing_window
from wiltwatch_models.core.detection import DISEASED, Box
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.source import Pixels, Window
from wiltwatch_models.datasets.files import RelativePath
from wiltwatch_models.datasets.image_labels import Labels
from wiltwatch_models.datasets.label_set import LabelSet
from wiltwatch_models.datasets.layout import Entry
from wiltwatch_models.datasets.masks import assign_outlines, extract_mask_only_objects
from wiltwatch_models.datasets.orientation import ImageFrame, LabelOrientation
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID, TileOrigin, VocObject

# Tile name in a VOC export: the image's SHA-256 prefix and the window. Roboflow appends a suffix.
_TILE_NAME_PATTERN = re.compile(r"([0-9a-f]{12})" + r"_(\d{1,9})" * 4 + r"(?:_jpg\.rf\.\w+)?", re.ASCII)
_VALIDATION_SIZE_PX = 1000
# Smaller mask regions are stray pixels, or slivers at a tile's edge that the data set gave no box.
_MIN_UNBOXED_AREA_PX = 20


@dataclass(frozen=True)
class LabeledImage:
    """The labels of `window` in the image with this SHA-256, in that image's pixels."""

    sha256: str
    window: Window
    objects: list[VocObject]
    origin: TileOrigin | None
    # The staged image. None if the archive has only labels for it, or if they belong to a tile cut from it.
    file: StagedFile | None = None
    # The region of valid pixels. None for a mosaic, which is too large to read here.
    valid_region: shapely.Geometry | None = None
    split: Split | None = None
    # Where an earlier import of the same files may have put trees by a wrong class meaning or orientation.
    withdrawn_boxes: frozenset[Box] = frozenset()


class LabeledImageReader:
    def __init__(
        self,
        labels: LabelSet,
        class_meanings: Mapping[str, str],
        survey_images: Sequence[Image],
        orientation: LabelOrientation | None,
    ) -> None:
        self._orientation = orientation
        self._labels, self._class_meanings = labels, class_meanings
        self._splits = read_dataset_splits(labels)
        self._images_by_name = build_name_index((image, image.name) for image in survey_images)
        self._images_by_hash_prefix = {image.sha256[:12]: image for image in survey_images}

    def read_entry(
        self, name: str, storage: Storage, staging_directory: Path, gsd_m: float | None
    ) -> LabeledImage:
        """Parse the entry `name`. Its image file, if any, is extracted to `staging_directory`."""
        entry = self._labels.entries[name]
        origin, tile = self._labels.get_tile_origin(entry), self._find_tile_source(entry)
        if entry.image_file is None:
            image, window = tile or self._find_image_by_name(entry)
            frame = ImageFrame((window.width, window.height))
            if not tile:
                with open_image(storage.get_original_path(image.sha256), image.name) as reader:
                    frame = _read_frame(reader)
            return self._build_labeled_image(entry, image.sha256, window, frame)
        file = self._extract_file(entry.image_file, storage, staging_directory)
        with open_image(file.path, str(entry.image_file)) as reader:
            size, full_window = (reader.width, reader.height), Window(0, 0, reader.width, reader.height)
            frame = _read_frame(reader)
            if tile:
                return self._build_labeled_image(entry, tile[0].sha256, tile[1], frame)
            resolve_image_metadata(reader, MetadataOverrides(gsd_m=origin.gsd_m if origin else gsd_m))
            valid_region = None
            if reader.width * reader.height <= MAX_PHOTO_PIXELS:
                # Reading also detects a corrupt file, which would otherwise receive verdicts and then break
                # exports.
                tracking_source, downscale_factor = (
                    ValidDataTracker(reader),
                    max(max(size) / _VALIDATION_SIZE_PX, 1),
                )
                tracking_source.read(
                    full_window,
                    (max(round(size[0] / downscale_factor), 1), max(round(size[1] / downscale_factor), 1)),
                )
                valid_region = shapely.union_all(tracking_source.valid_regions)
        labeled_image = self._build_labeled_image(entry, file.sha256, full_window, frame)
        return replace(labeled_image, file=file, valid_region=valid_region, split=self._splits.get(name))

    def _build_labeled_image(
        self, entry: Entry, sha256: str, window: Window, frame: ImageFrame
    ) -> LabeledImage:
        labels = self._labels.load_labels(entry, frame, self._class_meanings, self._orientation)
        objects, origin = labels.objects, self._labels.get_tile_origin(entry)
        if labels.mask is not None:
            objects = assign_outlines(objects, labels.mask)
            if origin:
                objects = [_add_placeholder_outline(annotation, labels.mask) for annotation in objects]
            else:
                objects += _extract_unboxed_crowns(labels, labels.mask, entry)
        withdrawn_objects = list(labels.ignored_objects)
        if len(orientations := self._labels.list_possible_orientations(entry, frame)) > 1:
            [other_orientation] = (
                orientation for orientation in orientations if orientation != self._orientation
            )
            with suppress(ModelError):
                withdrawn_objects += self._labels.load_labels(
                    entry, frame, self._class_meanings, other_orientation
                ).objects
        objects, withdrawn_objects = (
            [_transform_to_window(window, frame.size, annotation) for annotation in annotations]
            for annotations in (objects, withdrawn_objects)
        )
        withdrawn_boxes = frozenset(annotation.box for annotation in withdrawn_objects) - {
            annotation.box for annotation in objects
        }
        return LabeledImage(sha256, window, objects, origin, withdrawn_boxes=withdrawn_boxes)

    def _find_tile_source(self, entry: Entry) -> tuple[Image, Window] | None:
        """Return the source image and window if `entry` is a tile exported from this survey."""
        name_match = _TILE_NAME_PATTERN.fullmatch(entry.file.stem)
        if not name_match or not (image := self._images_by_hash_prefix.get(name_match[1])):
            return None
        window = Window(*map(int, name_match.groups()[1:]))
        is_within_image = window.x0 < window.x1 <= image.width and window.y0 < window.y1 <= image.height
        return (image, window) if is_within_image else None

    def _find_image_by_name(self, entry: Entry) -> tuple[Image, Window]:
        images = self._images_by_name.get(get_image_keys(entry.file.stem)[0], set())
        if len(images) != 1:
            image_count = len(images)
            count_text = (
                Message("label_image_count", t"{image_count} images")
                if images
                else Message("label_no_images", t"none")
            )
            raise InvalidInputError(
                "label_image_not_found",
                t"{entry.file} has no JPEG, PNG or TIFF image in {self._labels.title}, and the survey has "
                t"{count_text} of that name. Add the image, or remove the label file.",
            )
        [image] = images
        require_inspected_image(image)
        return image, Window(0, 0, image.width, image.height)

    def _extract_file(self, name: RelativePath, storage: Storage, staging_directory: Path) -> StagedFile:
        incoming = IncomingFile(storage, staging_directory, sanitize_file_name(name.name))
        try:
            for chunk in self._labels.files.iter_chunks(name):
                incoming.write_chunk(chunk)
            return incoming.close_and_fsync()
        finally:
            incoming.abort_write()


def _read_frame(reader: ImageReader) -> ImageFrame:
    size = reader.width, reader.height
    if detect_driver(reader.path, reader.name) == "GTiff":
        exif_orientation = read_tiff_exif(reader.path).image_ifd.get(ExifTags.Base.Orientation, 1)
        return ImageFrame(size, exif_orientation, is_upright=False)
    return ImageFrame(size, reader.tags.orientation)


def _extract_unboxed_crowns(labels: Labels, mask: Pixels, entry: Entry) -> list[VocObject]:
    """Return a crown for each diseased region of `mask` that lies mostly outside the boxes of every class."""
    boxed_objects = [
        replace(annotation, label=DISEASED) for annotation in (*labels.objects, *labels.ignored_objects)
    ]
    crowns = extract_mask_only_objects({DISEASED: mask == MASK_DISEASED}, None, boxed_objects, entry.file)
    return [crown for crown in crowns if crown.outline and crown.outline.area >= _MIN_UNBOXED_AREA_PX]


def _add_placeholder_outline(annotation: VocObject, mask: Pixels) -> VocObject:
    """Give a sub-pixel outline to a diseased `annotation` that has no outline and no void pixels in `mask`.

    A tile may contain only an empty corner of an outlined crown's box. Without an outline, that corner would
    be exported as void.
    """
    box = get_enclosing_window(np.array(annotation.box))
    if (
        annotation.label != DISEASED
        or annotation.outline is not None
        or (mask[box.slices] == MASK_VOID).any()
    ):
        return annotation
    return replace(annotation, outline=shapely.box(box.x0, box.y0, box.x0 + 0.25, box.y0 + 0.25))


def _transform_to_window(window: Window, size: tuple[int, int], annotation: VocObject) -> VocObject:
    def transform_points(points: Floats) -> Floats:
        return np.asarray(points * (window.width / size[0], window.height / size[1]) + window[:2])

    x0, y0, x1, y1 = transform_points(np.reshape(annotation.box, (2, 2))).ravel().tolist()
    return replace(
        annotation,
        box=(x0, y0, x1, y1),
        outline=annotation.outline and shapely.transform(annotation.outline, transform_points),
    )

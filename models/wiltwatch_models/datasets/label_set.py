"""A directory or zip of labels, read identically for training and for import into a survey."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from wiltwatch_models.core.detection import DISEASED
from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.exif import ORIENTATIONS
from wiltwatch_models.datasets import masks, yolo
from wiltwatch_models.datasets.class_names import ClassNameFiles
from wiltwatch_models.datasets.classes import normalize_class_name
from wiltwatch_models.datasets.files import FileCollection, RelativePath
from wiltwatch_models.datasets.image_labels import Labels, apply_class_mapping, clip_to_image
from wiltwatch_models.datasets.layout import (
    MODEL_LABELLED_MASKS,
    OBJECT_MASKS,
    Entry,
    Layout,
    index_entries_by_name,
)
from wiltwatch_models.datasets.orientation import ImageFrame, LabelOrientation
from wiltwatch_models.datasets.splits import Splits
from wiltwatch_models.datasets.voc import (
    MANIFEST_NAME,
    Annotation,
    Manifest,
    TileOrigin,
    parse_annotation,
)

MAX_OBJECTS = 1_000_000
MAX_CLASSES = 1000


class LabelSet:
    """Parses every label file on construction, so that an invalid one fails before any processing."""

    def __init__(self, path: Path, title: str) -> None:
        self.title = title
        self.files = FileCollection(path, title)
        try:
            self._parse_files()
        except BaseException:
            self.files.close()
            raise

    def _parse_files(self) -> None:
        files, title = self.files, self.title
        self._layout = layout = Layout(files)
        label_files = layout.list_label_files()
        if not label_files and not layout.list_class_masks():
            raise ModelError(
                "labels_none",
                t"{title} holds no labels. They must be Pascal VOC .xml files, YOLO .txt files, or masks in "
                t"SegmentationClass.",
            )
        class_files = ClassNameFiles(
            files, has_yolo_labels=any(name.suffix.lower() == ".txt" for name in label_files)
        )
        self._annotations: dict[Entry, Annotation] = {}
        self._read_labels(layout, label_files, class_files)
        self._add_mask_entries(layout)
        images_without_labels = sorted(set(layout.images) - {entry.image_file for entry in self._annotations})
        # Ultralytics treats an image without a label file as background. For labelImg, it is unlabeled.
        labeled_directories = {
            entry.file.parent
            for entry in self._annotations
            if class_files.configs and not (entry.is_voc or entry.is_mask)
        }
        background_images = {image for image in images_without_labels if image.parent in labeled_directories}
        self._annotations |= {Entry(None, image): Annotation(0, 0, []) for image in background_images}
        self.unlabelled = [image for image in images_without_labels if image not in background_images]
        self.entries = index_entries_by_name(list(self._annotations))
        self.splits = Splits(files, self.entries, class_files.configs)
        roots = {entry.devkit_location[0] for entry in self._annotations if entry.devkit_location}
        self._manifests = {root: self._read_manifest(root / MANIFEST_NAME) for root in roots}
        mask_roots = {
            entry.devkit_location[0]
            for entry in self._annotations
            if entry.devkit_location and layout.find_mask_file(entry)
        }
        self._colours = {root: colours for root in mask_roots if (colours := self._read_colours(root))}
        self.classes = self._count_classes()
        self.has_polygons = any(
            voc_object.outline
            for annotation in self._annotations.values()
            for voc_object in annotation.objects
        )

    def get_tile_origin(self, entry: Entry) -> TileOrigin | None:
        """Return the source image and window of `entry`, if Wiltwatch exported it."""
        return entry.devkit_location and self._manifests[entry.devkit_location[0]].tiles.get(
            entry.devkit_location[1]
        )

    def require_labels(self) -> None:
        """Raise if no image has a label. CVAT, for one, omits polygons from a format that has only boxes."""
        mask_files = filter(None, map(self._layout.find_mask_file, self._annotations))
        if not (
            any(
                annotation.objects or self.get_tile_origin(entry)
                for entry, annotation in self._annotations.items()
            )
            or any(not masks.is_mask_empty(self.files, file) for file in mask_files)
        ):
            raise ModelError(
                "labels_all_empty",
                t"Every label file in {self.title} is empty. An export can lose its polygons, so try another "
                t"format. If these images really show no diseased tree, confirm that with --background.",
            )

    def load_labels(
        self,
        entry: Entry,
        frame: ImageFrame,
        class_mapping: Mapping[str, str],
        orientation: LabelOrientation | None = None,
    ) -> Labels:
        """Return the labels in `frame`. `orientation` applies only where the files leave it open."""
        candidates = self.list_possible_orientations(entry, frame)
        if len(candidates) > 1 and orientation is None:
            raise ModelError(
                "labels_orientation_ambiguous",
                t"{entry.label_file} can be read in two ways, because its image is stored rotated or "
                t"mirrored. Compare both on the import page, or choose with --orientation upright or stored.",
            )
        orientation = orientation if orientation in candidates else candidates[0]
        labels = self._load_untransformed_labels(entry, frame.get_size(orientation), class_mapping)
        if orientation == frame.orientation:
            return labels
        return Labels(
            [frame.transform_object(voc_object, orientation) for voc_object in labels.objects],
            None if labels.mask is None else frame.transform_mask(labels.mask, orientation),
            [frame.transform_object(voc_object, orientation) for voc_object in labels.ignored_objects],
        )

    def list_possible_orientations(self, entry: Entry, frame: ImageFrame) -> list[LabelOrientation]:
        """Return the orientations on which `entry` may have been drawn. A known size excludes one."""
        annotation, mask_file = self._annotations[entry], self._layout.find_mask_file(entry)
        if not any(ORIENTATIONS.get(frame.exif_orientation, ())):
            return [frame.orientation]
        size = (
            masks.open_image(self.files, mask_file)[0].size
            if mask_file
            else (annotation.width, annotation.height)
        )
        candidates: list[LabelOrientation] = [
            orientation
            for orientation in get_args(LabelOrientation)
            if min(size) <= 0 or frame.get_size(orientation) == size
        ]
        has_labels = annotation.objects or (mask_file and not masks.is_mask_empty(self.files, mask_file))
        return (candidates if has_labels else candidates[:1]) or [frame.orientation]

    def _load_untransformed_labels(
        self, entry: Entry, size: tuple[int, int], class_mapping: Mapping[str, str]
    ) -> Labels:
        annotation = self._annotations[entry]
        if min(annotation.width, annotation.height) > 0 and (annotation.width, annotation.height) != size:
            image_width, image_height = size
            raise ModelError(
                "labels_size_mismatch",
                t"{entry.label_file} was drawn on {annotation.width} x {annotation.height} pixels, but its "
                t"image is {image_width} x {image_height}. Use the image that was labelled, or correct "
                t"<size>.",
            )
        source_objects = [
            clip_to_image(voc_object if entry.is_voc else yolo.scale_to_pixels(voc_object, size), size, entry)
            for voc_object in annotation.objects
        ]
        mask_file = self._layout.find_mask_file(entry)
        colours = entry.devkit_location and self._colours.get(entry.devkit_location[0])
        if not (mask_file and colours):
            labels = apply_class_mapping(source_objects, class_mapping)
            # An export may mark part of a box as void, where it overlaps an undecided neighbor.
            boxed_objects = [] if self.get_tile_origin(entry) else labels.objects
            return replace(
                labels,
                mask=masks.read_mask(self.files, mask_file, size, boxed_objects) if mask_file else None,
            )
        regions = masks.read_regions(self.files, mask_file, size, colours)
        instance_file = self._layout.find_mask_file(entry, OBJECT_MASKS)
        instances = masks.read_instances(self.files, instance_file, size) if instance_file else None
        mask_objects = masks.extract_mask_only_objects(regions, instances, source_objects, mask_file)
        labels = apply_class_mapping([*source_objects, *mask_objects], class_mapping)
        objects = labels.objects
        diseased_regions = [region for label, region in regions.items() if class_mapping[label] == DISEASED]
        if diseased_regions:
            objects = masks.assign_outlines(objects, np.logical_or.reduce(diseased_regions).astype(np.uint8))
        return replace(labels, objects=objects, mask=masks.rasterize_objects(objects, size))

    def load_model_labelled_masks(self, entry: Entry, size: tuple[int, int]) -> NDArray[np.int64] | None:
        """Return the (H, W) instance ids that a model drew for `entry`. They are only for training."""
        mask_file = self._layout.find_mask_file(entry, MODEL_LABELLED_MASKS)
        return masks.read_instances(self.files, mask_file, size) if mask_file else None

    def _add_mask_entries(self, layout: Layout) -> None:
        """Add an entry for each class mask whose image has no other label file."""
        used_files = {
            file
            for entry in self._annotations
            for file in (entry.image_file, layout.find_mask_file(entry))
            if file
        }
        for mask_file in layout.list_class_masks():
            if mask_file not in used_files and (image := layout.find_image(mask_file)) not in used_files:
                self._annotations[Entry(mask_file, image)] = Annotation(0, 0, [])

    def _read_colours(self, root: RelativePath) -> masks.ColorMap | None:
        """Return the classes of the masks under `root`, or None if they only add to VOC files."""
        if root / masks.LABEL_MAP in self.files:
            return masks.read_label_map(self.files, root / masks.LABEL_MAP)
        entries = (
            entry for entry in self._annotations if entry.devkit_location and entry.devkit_location[0] == root
        )
        if not any(entry.is_mask for entry in entries):
            return None
        if root / masks.LABELME_CLASS_NAMES in self.files:
            return masks.read_labelme_classes(self.files, root / masks.LABELME_CLASS_NAMES)
        return masks.DEFAULT_COLOURS

    def _read_labels(
        self, layout: Layout, label_files: list[RelativePath], class_files: ClassNameFiles
    ) -> None:
        label_file_by_image: dict[RelativePath, RelativePath] = {}
        classes = {
            directory: class_files.find_class_names(directory)
            for directory in {name.parent for name in label_files}
        }
        object_count = 0
        for file in label_files:
            text, declared_filename = self.files.read_text(file), ""
            if file.suffix.lower() == ".xml":
                annotation, declared_filename = parse_annotation(text, str(file))
            else:
                annotation = Annotation(0, 0, yolo.parse_labels(text, str(file), classes[file.parent]))
            if (object_count := object_count + len(annotation.objects)) > MAX_OBJECTS:
                raise LimitError(
                    "labels_too_many",
                    t"{self.title} has more than {MAX_OBJECTS:,} labels. Split it into several.",
                )
            image = layout.find_image(file, declared_filename)
            if image and (previous_file := label_file_by_image.setdefault(image, file)) != file:
                raise ModelError(
                    "labels_two_files", t"{previous_file} and {file} both describe {image}. Remove one."
                )
            objects = [
                replace(voc_object, label=normalize_class_name(voc_object.label))
                for voc_object in annotation.objects
            ]
            self._annotations[Entry(file, image)] = replace(annotation, objects=objects)

    def _count_classes(self) -> Counter[str]:
        """Count the boxes and polygons of each class. A class only in a label map has a count of 0."""
        counts = Counter(
            voc_object.label for annotation in self._annotations.values() for voc_object in annotation.objects
        )
        counts.update(
            {
                name: 0
                for color_map in self._colours.values()
                for name in color_map
                if name != masks.BACKGROUND
            }
        )
        if len(counts) > MAX_CLASSES:
            raise LimitError(
                "labels_too_many_classes", t"{self.title} has more than {MAX_CLASSES:,} classes."
            )
        return counts

    def _read_manifest(self, name: RelativePath) -> Manifest:
        if name not in self.files:
            return Manifest(tiles={})
        try:
            return Manifest.model_validate_json(self.files.read_text(name))
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = ": ".join(map(str, (*first_error["loc"], first_error["msg"])))
            raise ModelError(
                "labels_manifest_invalid", t"{name} is not a Wiltwatch manifest ({cause})."
            ) from error

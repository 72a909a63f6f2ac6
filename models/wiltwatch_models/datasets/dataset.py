"""Labeled images for training or evaluation: a VOC or YOLO data set in a directory or a zip."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.source import ASSUMED_GSD_M, Pixels
from wiltwatch_models.datasets import masks
from wiltwatch_models.datasets.classes import resolve_class_mapping
from wiltwatch_models.datasets.label_set import LabelSet
from wiltwatch_models.datasets.orientation import ImageFrame, LabelOrientation
from wiltwatch_models.datasets.voc import VocObject


@dataclass(frozen=True)
class Example:
    """One labelled image. `mask` holds 0, MASK_DISEASED and MASK_VOID."""

    name: str
    pixels: Pixels
    objects: list[VocObject]
    mask: Pixels | None
    gsd_m: float
    is_gsd_assumed: bool = False
    model_labelled_masks: NDArray[np.int64] | None = None


class Dataset:
    def __init__(
        self,
        path: Path,
        gsd_m: float | None = None,
        classes: Mapping[str, str] | None = None,
        orientation: LabelOrientation | None = None,
    ) -> None:
        """`gsd_m` applies to images without a manifest entry. `classes` maps class names to
        Wiltwatch labels. `orientation` is that of the labels on images with an EXIF orientation.
        """
        self.name = path.resolve().name
        self._gsd_m, self._orientation = gsd_m, orientation
        self._label_set = LabelSet(path, self.name)
        self._class_mapping = resolve_class_mapping(self._label_set.classes, classes or {}, self.name)

    def require_labels(self) -> None:
        self._label_set.require_labels()

    def list_names(self, split: str) -> list[str]:
        """Return the image names in `split`. Without defined splits, every labeled image is in train."""
        return self._label_set.splits.list_names(split)

    def read_example(self, name: str) -> Example:
        entry = self._label_set.entries[name]
        if entry.image_file is None:
            raise ModelError(
                "dataset_image_missing",
                t"{self.name} has no JPEG, PNG or TIFF image for {entry.label_file}. Add the image, or "
                t"remove the label file.",
            )
        image, exif_orientation = masks.open_image(self._label_set.files, entry.image_file)
        labels = self._label_set.load_labels(
            entry, ImageFrame(image.size, exif_orientation), self._class_mapping, self._orientation
        )
        mask = labels.mask
        if mask is None and self._label_set.has_polygons:
            mask = masks.rasterize_objects(labels.objects, image.size)
        origin = self._label_set.get_tile_origin(entry)
        pixels = np.asarray(image.convert("RGB"))
        gsd_m = (origin and origin.gsd_m) or self._gsd_m
        model_labelled_masks = self._label_set.load_model_labelled_masks(entry, image.size)
        return Example(
            name, pixels, labels.objects, mask, gsd_m or ASSUMED_GSD_M, not gsd_m, model_labelled_masks
        )

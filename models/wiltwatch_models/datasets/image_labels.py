"""One image's labels: clipping them to the image, and applying the class mapping."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import shapely

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.datasets.classes import IGNORE
from wiltwatch_models.datasets.layout import Entry
from wiltwatch_models.datasets.voc import VocObject


@dataclass(frozen=True)
class Labels:
    """One image's objects in pixel coordinates with Wiltwatch labels, and its mask if it has one."""

    objects: list[VocObject]
    mask: Pixels | None
    # The objects of the classes that are mapped to `ignore`.
    ignored_objects: list[VocObject] = field(default_factory=list)


def clip_to_image(voc_object: VocObject, size: tuple[int, int], entry: Entry) -> VocObject:
    """Clip `voc_object` to the image. Roboflow's boxes exceed it by one pixel."""
    x0, y0, x1, y1 = voc_object.box
    x0, y0, x1, y1 = box = max(x0, 0), max(y0, 0), min(x1, size[0]), min(y1, size[1])
    if x1 <= x0 or y1 <= y0:
        image_width, image_height = size
        raise ModelError(
            "labels_box_outside",
            t"{entry.label_file} has a box that is empty, or outside its {image_width} x {image_height} "
            t"image.",
        )
    outline = voc_object.outline and shapely.make_valid(voc_object.outline) & shapely.box(*box)
    parts = [part for part in shapely.get_parts(outline) if part.area > 0] if outline else []
    return replace(voc_object, box=box, outline=shapely.union_all(parts) if parts else None)


def apply_class_mapping(objects: list[VocObject], class_mapping: Mapping[str, str]) -> Labels:
    """Relabel `objects` by `class_mapping`, dropping boxes that a tool saved twice."""
    renamed = dict.fromkeys(
        replace(voc_object, label=class_mapping[voc_object.label]) for voc_object in objects
    )
    return Labels(
        [voc_object for voc_object in renamed if voc_object.label != IGNORE],
        None,
        [voc_object for voc_object in renamed if voc_object.label == IGNORE],
    )

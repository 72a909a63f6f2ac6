"""A training sample: an image at the model's GSD, with its instances and region map."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import Floats, make_box_array
from wiltwatch_models.core.detection import DISEASED, Stage
from wiltwatch_models.core.source import Pixels

# A region map holds 0 for background, n for the n-th object, and VOID where the truth is unknown.
Regions = NDArray[np.uint16]
VOID = 65535
# Where a region comes from: the labels, a segmentation model, or the color discriminant.
MaskSource = Literal["labelled", "model", "estimated"]


@dataclass(frozen=True)
class Instance:
    box: Floats
    label: str = DISEASED
    mask_source: MaskSource = "estimated"
    stage: Stage | None = None
    is_difficult: bool = False

    @property
    def has_outline(self) -> bool:
        return self.mask_source == "labelled"


@dataclass
class TrainingSample:
    pixels: Pixels
    regions: Regions
    instances: list[Instance] = field(default_factory=list)

    def get_boxes(self) -> Floats:
        return make_box_array([instance.box for instance in self.instances])

    def get_crown_indices(self) -> list[int]:
        """Return the indices of the instances that are diseased crowns."""
        return [i for i, instance in enumerate(self.instances) if instance.label == DISEASED]

    def add_instance(self, instance: Instance) -> int:
        """Append `instance`, and return its id in the region map."""
        self.instances.append(instance)
        return len(self.instances)

"""Labels on an image with an EXIF orientation, which some tools apply and others ignore."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import shapely

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.exif import ORIENTATIONS
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.datasets.voc import VocObject

# The pixels on which the labels were drawn: after the EXIF orientation was applied, or as the file has them.
LabelOrientation = Literal["upright", "stored"]

# All other orientations are their own inverse.
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}


@dataclass(frozen=True)
class ImageFrame:
    """The pixels in which labels are needed: their `size`, and how they relate to the file's."""

    size: tuple[int, int]
    exif_orientation: int = 1
    # False for a reader that ignores the EXIF orientation, as GDAL does in a TIFF.
    is_upright: bool = True

    @property
    def orientation(self) -> LabelOrientation:
        return "upright" if self.is_upright else "stored"

    def get_size(self, orientation: LabelOrientation) -> tuple[int, int]:
        """Return the width and height of the image as `orientation` shows it."""
        is_swapped, _, _ = self._get_transform(orientation)
        return self.size[::-1] if is_swapped else self.size

    def transform_object(self, voc_object: VocObject, orientation: LabelOrientation) -> VocObject:
        """Convert `voc_object`, which was drawn on `orientation`, to this frame."""
        is_swapped, *are_flipped = self._get_transform(orientation)

        def transform_points(points: Floats) -> Floats:
            flipped_points = np.where(are_flipped, self.get_size(orientation) - points, points)
            return flipped_points[:, ::-1] if is_swapped else flipped_points

        corners = transform_points(np.reshape(voc_object.box, (2, 2)))
        x0, y0, x1, y1 = np.sort(corners, axis=0).ravel().tolist()
        outline = voc_object.outline and shapely.transform(voc_object.outline, transform_points)
        return replace(voc_object, box=(x0, y0, x1, y1), outline=outline)

    def transform_mask(self, mask: Pixels, orientation: LabelOrientation) -> Pixels:
        is_swapped, is_x_flipped, is_y_flipped = self._get_transform(orientation)
        flipped_mask = mask[:: -1 if is_y_flipped else 1, :: -1 if is_x_flipped else 1]
        return np.ascontiguousarray(flipped_mask.T if is_swapped else flipped_mask)

    def _get_transform(self, orientation: LabelOrientation) -> tuple[bool, bool, bool]:
        if orientation == self.orientation or self.exif_orientation not in ORIENTATIONS:
            return ORIENTATIONS[1]
        if self.is_upright:
            return ORIENTATIONS[self.exif_orientation]
        return ORIENTATIONS[_INVERSE_ORIENTATIONS.get(self.exif_orientation, self.exif_orientation)]

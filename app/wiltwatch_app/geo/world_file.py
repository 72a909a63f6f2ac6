"""Parsing of world files: the six coefficients of an affine transform from pixels to map coordinates."""

import math

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.map_placement import Transform
from wiltwatch_models.core.exif import ORIENTATIONS


def parse_world_file(text: str, name: str) -> Transform:
    try:
        # World files have no thousands separators, so a comma is always a decimal separator.
        a, d, b, e, east, north = numbers = [float(token.replace(",", ".")) for token in text.split()]
    except ValueError as error:
        raise InvalidInputError(
            "world_file_invalid", t"{name} is not a world file, which holds six numbers, one a line."
        ) from error
    if not all(map(math.isfinite, numbers)) or a * e == b * d:
        raise InvalidInputError(
            "world_file_no_size", t"{name} gives the pixels no size. Export it again with its image."
        )
    # A world file refers to the centre of the first pixel, and a `Transform` to its corner.
    return a, b, east - (a + b) / 2, d, e, north - (d + e) / 2


def apply_exif_orientation(transform: Transform, orientation: int, width: int, height: int) -> Transform:
    """Convert `transform` from stored pixels to those of the upright image of size `width` x `height`.

    GIS software ignores the EXIF `orientation`, so a world file refers to the stored pixels.
    """
    a, b, c, d, e, f = transform
    swapped, x_flipped, y_flipped = ORIENTATIONS[orientation]
    stored_width, stored_height = (height, width) if swapped else (width, height)
    if x_flipped:
        a, c, d, f = -a, c + a * stored_width, -d, f + d * stored_width
    if y_flipped:
        b, c, e, f = -b, c + b * stored_height, -e, f + e * stored_height
    return (b, a, c, e, d, f) if swapped else (a, b, c, d, e, f)

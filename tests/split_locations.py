"""Images and map positions that are assigned to a given dataset split."""

import hashlib
import io

from PIL import Image, PngImagePlugin
from pyproj import Transformer

from wiltwatch_app.labels.splits import get_split_for_key, get_split_for_position
from wiltwatch_app.sample.files import CORNER, CRS

_TO_LONLAT = Transformer.from_crs(CRS, "EPSG:4326", always_xy=True)


def make_png_in_split(pixels, split):
    """Encode `pixels` as a PNG whose SHA-256 maps to `split`.

    The split of an image without a georeference depends on its content hash.
    """
    for nonce in range(1000):
        png_info, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
        png_info.add_text("number", str(nonce))
        Image.fromarray(pixels).save(buffer, "PNG", pnginfo=png_info, compress_level=1)
        if get_split_for_key(hashlib.sha256(buffer.getvalue()).hexdigest()) == split:
            return buffer.getvalue()
    raise LookupError(split)


def get_split_at(east, north):
    return get_split_for_position(*_TO_LONLAT.transform(east, north))


def find_corner_in_splits(*splits, side_m=100):
    """Return the north-west corner (east, north) of a square whose strips, west to east, lie in `splits`."""
    for step in range(100_000):
        east, north = CORNER[0] + 2 * (step % 2000), CORNER[1] - 130 * (step // 2000)
        strip_width_m = side_m / len(splits)
        if all(
            get_split_at(east + index * strip_width_m + x, north - y) == split
            for index, split in enumerate(splits)
            for x in (2, strip_width_m - 2)
            for y in (0, side_m)
        ):
            return east, north
    raise LookupError(splits)

"""JPEG decoding with libjpeg-turbo, at reduced scale where possible."""

import math

import cv2
import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from wiltwatch_models.core.source import Pixels, Window

_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_EOI_CODE, _RESTART_CODES = 0xD9, range(0xD0, 0xD8)


def compute_jpeg_reduction(window: Window, size: tuple[int, int]) -> int:
    """Return the largest decoder reduction (1, 2, 4 or 8) at which `window` still has `size` pixels."""
    # The 2% tolerance lets windows with rounded sizes share one decode.
    downscale_factor = min(window.width / size[0], window.height / size[1]) * 1.02
    return 1 << min(max(int(math.log2(downscale_factor)), 0), 3)


def allocate_pixels(rows: int, columns: int, reduction: int) -> Pixels:
    return np.zeros((-(-rows // reduction), -(-columns // reduction), 3), np.uint8)


def decode_into_buffer(pixels: Pixels, data: bytes) -> Pixels:
    """Decode `data` into `pixels`. Raise `ValueError` on any decoder warning or on a shape mismatch."""
    rows, columns, _ = pixels.shape
    decoded = simplejpeg.decode_jpeg(data, min_height=rows, min_width=columns, buffer=pixels, strict=True)
    if decoded.shape != pixels.shape:
        raise ValueError(f"The decoded shape is {decoded.shape}, but the buffer shape is {pixels.shape}.")
    return pixels


def decode_jpeg(data: bytes, size: tuple[int, int], reduction: int) -> Pixels:
    """Decode a JPEG of `size` (width, height) at 1/`reduction` scale. Raise `ValueError` if it is corrupt."""
    try:
        return decode_into_buffer(allocate_pixels(size[1], size[0], reduction), data)
    except ValueError:
        # Only OpenCV distinguishes harmless nonconformance, such as extra bytes between markers, from
        # corruption.
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCTION_FLAGS[reduction]
        if (decoded := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
            raise
        return np.asarray(decoded, np.uint8)


def is_baseline_ycbcr(header: JpegImageFile) -> bool:
    """Return whether `header` describes the kind of JPEG that cameras write, and that GPUs decode."""
    return (
        [component[0] for component in header.layer] == [1, 2, 3]
        and get_sampling(header) >= 0
        and header.info.get("adobe_transform") != 0
        and not header.info.get("progressive")
    )


def has_single_scan(data: bytes, scan_offset: int) -> bool:
    """Return whether the first marker after the scan header at `scan_offset`, restarts aside, is EOI."""
    scan = np.frombuffer(data, np.uint8)[scan_offset:]
    codes = scan[np.flatnonzero(scan[:-1] == 0xFF) + 1]
    marker_codes = codes[~np.isin(codes, [0, 0xFF, *_RESTART_CODES])]
    return marker_codes[:1].tolist() == [_EOI_CODE]

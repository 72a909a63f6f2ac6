"""The reader for a JPEG or PNG that is small enough to decode in memory."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.bands import find_named_rgb_bands
from wiltwatch_app.imagery.bit_depth import estimate_white_point, scale_to_uint8
from wiltwatch_app.imagery.exif import ExifData
from wiltwatch_app.imagery.jpeg import compute_jpeg_reduction, decode_jpeg, has_single_scan, is_baseline_ycbcr
from wiltwatch_app.imagery.tags import PhotoTags, parse_tags
from wiltwatch_models.core.device import DeviceArray, DeviceError, JpegDecoder
from wiltwatch_models.core.exif import ORIENTATIONS
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.source import Pixels, Window, resample_image

_JPEG_EOI_MARKER = b"\xff\xd9"


def make_truncated_file_error(path: Path, name: str) -> InvalidInputError:
    size_bytes = path.stat().st_size
    size_mb = size_bytes / 1e6
    size = (
        Message("size_megabytes", t"{size_mb:.1f} MB")
        if size_mb >= 0.1
        else Message("size_bytes", t"{size_bytes:,} bytes")
    )
    return InvalidInputError(
        "image_truncated",
        t"{name} is damaged, or ends after {size} in the middle of the image data. Copy it from the card "
        t"again.",
    )


def make_not_rgb_error(name: str) -> InvalidInputError:
    return InvalidInputError(
        "image_not_rgb",
        t"{name} has no red, green and blue bands. Crowns are found by their colour, so send the RGB image.",
    )


def require_visible_light(tags: PhotoTags, name: str) -> None:
    """Raise `InvalidInputError` if `tags` describe a thermal or near-infrared photo."""
    if tags.is_thermal:
        raise InvalidInputError(
            "image_thermal",
            t"{name} is a thermal image. Send the photo from the camera's visible-light lens.",
        )
    find_named_rgb_bands(name, tags.band_names)


class PhotoReader:
    """A `Source` that decodes on the first read, at the smallest size that the read allows."""

    def __init__(self, path: Path, name: str, *, is_jpeg: bool) -> None:
        self.path, self.name, self.is_jpeg = path, name, is_jpeg
        # The plugin classes read the header without the pixel limit of `Image.open`, which mosaics exceed.
        plugin = JpegImagePlugin.JpegImageFile if is_jpeg else PngImagePlugin.PngImageFile
        with path.open("rb") as file:
            try:
                pil_image = plugin(file)
                self._data_offset = file.tell()
                # A PNG's `getexif()` decodes all pixels to find tags stored after them, which no camera
                # writes.
                exif = ExifData(Image.Image.getexif(pil_image), pil_image.info.get("xmp"))
                self.tags = parse_tags(exif, pil_image.size)
            except (SyntaxError, OSError, ValueError) as error:
                raise make_truncated_file_error(path, name) from error
        require_visible_light(self.tags, name)
        if pil_image.mode in ("1", "L", "LA", "I", "I;16"):
            raise make_not_rgb_error(name)
        swapped = ORIENTATIONS[self.tags.orientation][0]
        self.width, self.height = pil_image.size[::-1] if swapped else pil_image.size
        self._stored_size = pil_image.size
        self._pixels: Pixels | None = None
        self._reduction = 8
        self._can_decode_on_device = isinstance(
            pil_image, JpegImagePlugin.JpegImageFile
        ) and is_baseline_ycbcr(pil_image)
        self._device_pixels: DeviceArray | None = None
        self._device_reduction = 8

    def read(self, window: Window, size: tuple[int, int]) -> Pixels:
        reduction = compute_jpeg_reduction(window, size) if self.is_jpeg else 1
        if self._pixels is None or reduction < self._reduction:
            self._pixels = None
            try:
                self._pixels, self._reduction = self._decode_image(reduction), reduction
            except ValueError as error:
                raise make_truncated_file_error(self.path, self.name) from error
        return resample_image(self._pixels[self._scale_window(window, self._pixels.shape).slices], size)

    def read_on_device(
        self, decoder: JpegDecoder, window: Window, size: tuple[int, int]
    ) -> DeviceArray | None:
        """Implement `DeviceSource`. Unusual and damaged files are left to `read`, which reports errors."""
        reduction = compute_jpeg_reduction(window, size)
        if self._can_decode_on_device and (self._device_pixels is None or reduction < self._device_reduction):
            data, self._device_pixels, self._device_reduction = self.path.read_bytes(), None, reduction
            if has_single_scan(data, self._data_offset):
                self._device_pixels = decoder.decode_jpeg(
                    data, reduction, ORIENTATIONS[self.tags.orientation]
                )
            self._can_decode_on_device = self._device_pixels is not None
        if self._device_pixels is None:
            return None
        return self._device_pixels[self._scale_window(window, self._device_pixels.shape).slices].resample(
            size
        )

    def close(self) -> None:
        self._pixels = self._device_pixels = None

    def _scale_window(self, window: Window, decoded_shape: tuple[int, ...]) -> Window:
        rows, columns = decoded_shape[:2]
        x0, x1 = _scale_span(window.x0, window.x1, columns / self.width, columns)
        y0, y1 = _scale_span(window.y0, window.y1, rows / self.height, rows)
        return Window(x0, y0, x1, y1)

    def _decode_image(self, reduction: int) -> Pixels:
        if self._device_pixels is not None and reduction >= self._device_reduction:
            with suppress(DeviceError):
                size = -(-self.width // reduction), -(-self.height // reduction)
                return np.asarray(self._device_pixels.resample(size))
        data, orientation = self.path.read_bytes(), self.tags.orientation
        if not self.is_jpeg:
            stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
            if stored is None:
                raise make_truncated_file_error(self.path, self.name)
            return _apply_orientation(_convert_png_to_rgb(np.asarray(stored)), orientation)
        # The decoder would accept the zero padding of an interrupted copy as image data.
        if data.rfind(_JPEG_EOI_MARKER, self._data_offset) < 0:
            raise make_truncated_file_error(self.path, self.name)
        return _apply_orientation(decode_jpeg(data, self._stored_size, reduction), orientation)


def _scale_span(start: int, end: int, scale: float, limit: int) -> tuple[int, int]:
    first = min(round(start * scale), limit - 1)
    return first, max(round(end * scale), first + 1)


def _convert_png_to_rgb(stored: np.ndarray) -> Pixels:
    rgb = cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)
    if stored.shape[2] == 4:
        rgb[stored[..., 3] == 0] = 0
    if rgb.dtype != np.uint8:
        return scale_to_uint8(rgb, estimate_white_point(rgb[::8, ::8]))
    return np.asarray(rgb, np.uint8)


def _apply_orientation(stored: Pixels, orientation: int) -> Pixels:
    swapped, x_flipped, y_flipped = ORIENTATIONS[orientation]
    if x_flipped or y_flipped:
        stored = np.asarray(cv2.flip(stored, -1 if x_flipped and y_flipped else int(x_flipped)), np.uint8)
    return np.asarray(cv2.transpose(stored), np.uint8) if swapped else stored

"""Opens an uploaded file as an upright RGB image. Its content, never its name, determines the format."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.photo import PhotoReader
from wiltwatch_app.imagery.raster import RasterReader

ImageReader = PhotoReader | RasterReader

# The largest aerial cameras have 150 megapixels. Anything larger is a mosaic and is read by window.
MAX_PHOTO_PIXELS = 160_000_000

# With alpha and 16 bits, a PNG takes this many times the memory.
_PNG_MEMORY_FACTOR = 3

_DRIVERS_BY_SIGNATURE = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG\r\n\x1a\n": "PNG",
    b"II*\0": "GTiff",
    b"MM\0*": "GTiff",
    b"II+\0": "GTiff",
    b"MM\0+": "GTiff",
}


def detect_driver(path: Path, name: str) -> str:
    """Return the GDAL driver name for the file's signature."""
    with path.open("rb") as file:
        header = file.read(8)
    if not header:
        raise InvalidInputError("image_file_empty", t"{name} is empty. Copy it from the card again.")
    for signature, driver in _DRIVERS_BY_SIGNATURE.items():
        if header.startswith(signature):
            return driver
    raise InvalidInputError(
        "image_unreadable", t"{name} is not an image that can be read. Send JPEG, PNG or GeoTIFF."
    )


@contextmanager
def open_image(path: Path, name: str) -> Iterator[ImageReader]:
    """Yield a reader, reading only the header. An invalid file raises `InvalidInputError` with `name`."""
    with closing(_create_reader(path, name)) as reader:
        yield reader


def _create_reader(path: Path, name: str) -> ImageReader:
    driver = detect_driver(path, name)
    if driver != "GTiff":
        photo = PhotoReader(path, name, is_jpeg=driver == "JPEG")
        if photo.width * photo.height <= MAX_PHOTO_PIXELS // (1 if photo.is_jpeg else _PNG_MEMORY_FACTOR):
            return photo
    return RasterReader(path, name, driver)

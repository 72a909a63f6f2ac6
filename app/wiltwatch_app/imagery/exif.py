"""Access to EXIF values, including the copies that raw converters keep only in XMP."""

import math
import struct
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base

from wiltwatch_app.imagery.xmp import Xmp

_IFD_POINTERS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_XMP_NUMBER_NAMES = {
    Base.FocalLength: "exif:FocalLength",
    Base.FocalLengthIn35mmFilm: "exif:FocalLengthIn35mmFilm",
    Base.FocalPlaneXResolution: "exif:FocalPlaneXResolution",
    Base.FocalPlaneResolutionUnit: "exif:FocalPlaneResolutionUnit",
    Base.DigitalZoomRatio: "exif:DigitalZoomRatio",
    Base.ExifImageWidth: "exif:PixelXDimension",
}


class ExifData:
    """A photo's three EXIF directories and its XMP. A value missing from EXIF is taken from the XMP copy."""

    def __init__(self, exif: Image.Exif, xmp_packet: bytes | None = None) -> None:
        self.image_ifd: dict[int, Any] = dict(exif)
        self.exif_ifd, self.gps_ifd = (dict(exif.get_ifd(pointer)) for pointer in _IFD_POINTERS)
        packet = xmp_packet or exif.get(Base.XMLPacket) or self.exif_ifd.get(Base.XMLPacket) or b""
        self.xmp = Xmp(packet if isinstance(packet, bytes) else str(packet).encode())
        for tag, name in _XMP_NUMBER_NAMES.items():
            self.exif_ifd.setdefault(tag, self.xmp.get_number(name))
        for gps_tag in (GPS.GPSAltitude, GPS.GPSAltitudeRef):
            self.gps_ifd.setdefault(gps_tag, self.xmp.get_number(f"exif:{gps_tag.name}"))

    @property
    def camera_model(self) -> str:
        return parse_exif_text(self.image_ifd.get(Base.Model) or self.xmp.get_text("tiff:Model")).upper()


def read_tiff_exif(path: Path) -> ExifData:
    """Read the tags of a TIFF of any sample format. Unreadable tags, as in a BigTIFF, count as absent."""
    exif = Image.Exif()
    with path.open("rb") as file:
        try:
            exif.load_from_fp(file)
            return ExifData(exif)
        except SyntaxError, OSError, ValueError, struct.error:
            return ExifData(Image.Exif())


def parse_exif_number(value: Any) -> float:
    """Convert `value` to a float. A missing or invalid value gives 0, the EXIF convention for unknown."""
    try:
        number = float(value)
    except TypeError, ValueError, ZeroDivisionError:
        return 0.0
    return number if math.isfinite(number) else 0.0


def parse_exif_text(value: Any) -> str:
    """Convert `value` to text without its padding. A missing value gives the empty string."""
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip("\0 ")

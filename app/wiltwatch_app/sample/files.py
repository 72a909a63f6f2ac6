"""Writes a generated forest as a GeoTIFF mosaic or as drone photos."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base

from wiltwatch_app.geo.camera import Attitude, CameraPlacement
from wiltwatch_app.geo.lens import Lens
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.imagery.tags import convert_film_focal_to_px
from wiltwatch_app.sample.forest import Forest
from wiltwatch_models.core.source import Pixels

# UTM zone 51 north, in the hills east of Qingdao.
CRS = "EPSG:32651"
CORNER = (284_000.0, 4_007_000.0)
_FILM_FOCAL_MM = 24
_XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/"
 drone-dji:RelativeAltitude="{:+.2f}" drone-dji:GimbalYawDegree="{:+.2f}"
 drone-dji:GimbalPitchDegree="-90.00" drone-dji:GimbalRollDegree="+0.00"/>
</rdf:RDF></x:xmpmeta>"""


def build_forest_placement(forest: Forest, corner: tuple[float, float] = CORNER) -> MapPlacement:
    """Return the ground-truth placement of `forest`, with its top left at `corner` in `CRS`."""
    height, width = forest.pixels.shape[:2]
    transform = (forest.gsd_m, 0, corner[0], 0, -forest.gsd_m, corner[1])
    return MapPlacement(width=width, height=height, crs=CRS, transform=transform)


def write_mosaic(forest: Forest, path: Path, corner: tuple[float, float] = CORNER) -> None:
    """Write `forest` as a lossless GeoTIFF. `forest.crowns` are in its pixel coordinates."""
    placement = build_forest_placement(forest, corner)
    layout = {
        "width": placement.width,
        "height": placement.height,
        "count": 3,
        "dtype": "uint8",
        "tiled": True,
    }
    transform = rasterio.Affine(*placement.transform)
    with rasterio.open(path, "w", driver="GTiff", crs=CRS, transform=transform, **layout) as mosaic:
        mosaic.write(forest.pixels.transpose(2, 0, 1))


def write_photo(
    forest: Forest, path: Path, centre: tuple[float, float], size: tuple[int, int], yaw: float = 0.0
) -> CameraPlacement:
    """Write a nadir JPEG with drone tags, centred on the forest's pixel `centre`, at the forest's GSD."""
    forest_placement = build_forest_placement(forest)
    lon, lat = forest_placement.locate_pixels(centre).lonlat[0]
    width, height = size
    focal_px = convert_film_focal_to_px(width, height, _FILM_FOCAL_MM)
    camera = CameraPlacement(
        width=width,
        height=height,
        lon=lon,
        lat=lat,
        height_m=round(focal_px * forest.gsd_m, 2),
        attitude=Attitude(yaw=yaw, pitch=-90),
        lens=Lens(focal_px=(focal_px, focal_px)),
    )
    corners = np.array([(0, 0), (width, 0), (0, height)])
    forest_corners = forest_placement.project_lonlat(camera.locate_pixels(corners).lonlat)
    # OpenCV's origin is the centre of the first pixel.
    affine_matrix = cv2.getAffineTransform(
        (forest_corners - 0.5).astype(np.float32), (corners - 0.5).astype(np.float32)
    )
    save_drone_photo(
        np.asarray(cv2.warpAffine(forest.pixels, affine_matrix, size, flags=cv2.INTER_CUBIC), np.uint8),
        path,
        camera,
    )
    return camera


def save_drone_photo(pixels: Pixels, path: Path, camera: CameraPlacement, *, gps_only: bool = False) -> None:
    """Save `pixels` as a JPEG tagged with the nadir `camera`. `gps_only` omits its height and angles."""
    exif = Image.Exif()
    exif[Base.Model] = "Generated sample"
    exif[ExifTags.IFD.Exif] = {Base.FocalLengthIn35mmFilm: _FILM_FOCAL_MM}
    exif[ExifTags.IFD.GPSInfo] = {
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: _convert_to_dms(camera.lon),
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: _convert_to_dms(camera.lat),
    }
    xmp = b"" if gps_only else _XMP.format(camera.height_m, camera.attitude.yaw).encode()
    Image.fromarray(pixels).save(path, "JPEG", quality=92, exif=exif, xmp=xmp)


def _convert_to_dms(degrees: float) -> tuple[float, float, float]:
    return float(int(degrees)), float(int(degrees * 60 % 60)), round(degrees * 3600 % 60, 4)

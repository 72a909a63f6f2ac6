"""Generated elevation models, and photos that look straight down on them."""

import numpy as np
import rasterio
from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base
from pyproj import Transformer

from tests.synthetic_images import DJI_XMP_ATTRIBUTES, make_test_image, make_xmp, write_tiff

# Longitude, latitude, a projected CRS, and the EGM96 geoid height there in metres.
PORTUGAL = (-8.2, 40.2, "EPSG:3763", 55.6)
SICHUAN = (104.0, 30.6, "EPSG:32648", -42.9)
RTK_TAGS = 'drone-dji:AltitudeType="RtkAlt" drone-dji:RtkFlag="50"'


def write_dem(path, site, heights_m, cell_m, *, east_m=0, vertical_crs="", side_m=1800, **profile):
    """Write a square DEM centred `east_m` from `site`. `heights_m` may be a function of metres east of it."""
    lon, lat, crs, _ = site
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    cell_count = round(side_m / cell_m)
    cells_east_m = east_m - side_m / 2 + (np.arange(cell_count) + 0.5) * cell_m
    row = heights_m(cells_east_m) if callable(heights_m) else heights_m
    transform = rasterio.Affine(cell_m, 0, x + east_m - side_m / 2, 0, -cell_m, y + side_m / 2)
    path.parent.mkdir(exist_ok=True)
    cells = np.full((cell_count, cell_count), row, np.float32)
    return write_tiff(path, cells, crs=crs + vertical_crs, transform=transform, **profile)


def compute_terrace_heights_m(east_m):
    """Return a slope of 1 in 4 with a level terrace, 500 m wide, at 400 m."""
    return 400 + (east_m - np.clip(east_m, -250, 250)) / 4


def write_nadir_photo(
    path, site, altitude_m, tags=RTK_TAGS, *, height_m=100, yaw=0, size=(600, 400), film_mm=36
):
    """Write a DJI photo. By default its GSD is 1/600 of its distance to the ground."""
    lon, lat, *_ = site
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {Base.FocalLengthIn35mmFilm: film_mm}
    exif[ExifTags.IFD.GPSInfo] = {
        GPS.GPSLongitudeRef: "E" if lon > 0 else "W",
        GPS.GPSLongitude: (abs(lon), 0.0, 0.0),
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: (lat, 0.0, 0.0),
    }
    pose_tags = DJI_XMP_ATTRIBUTES.replace("+100.0", str(height_m)).replace("+0.0", str(yaw))
    xmp = make_xmp(f'{pose_tags} {tags} drone-dji:AbsoluteAltitude="{altitude_m}"')
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(make_test_image(*size)).save(path, quality=95, subsampling=0, exif=exif, xmp=xmp)
    return path

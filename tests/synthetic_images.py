"""Small test images with known content and metadata, and a deterministic fake model."""

import warnings

import cv2
import numpy as np
import rasterio
import shapely
from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base
from pyproj import Geod

from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.model_card import read_card
from wiltwatch_models.core.source import Window

GREEN, RED = (50, 110, 60), (200, 70, 50)
LON, LAT = 120.5, 36.25
UTM_PROFILE = {"crs": "EPSG:32651", "transform": rasterio.Affine(0.1, 0, 284_000, 0, -0.1, 4_007_000)}
DJI_XMP_ATTRIBUTES = (
    'drone-dji:RelativeAltitude="+100.0" drone-dji:GimbalYawDegree="+0.0" '
    'drone-dji:GimbalPitchDegree="-90.0" drone-dji:GimbalRollDegree="0"'
)


def make_test_image(width=600, height=400, boxes=((400, 80, 448, 128),)):
    """Return a green (height, width, 3) image with each of `boxes` filled in red."""
    pixels = np.full((height, width, 3), GREEN, np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = RED
    return pixels


def make_xmp(attributes="", elements=""):
    prefixes = ("drone-dji", "drone", "drone-parrot", "drone-skydio", "Camera", "sensefly", "exif")
    namespaces = " ".join(f'xmlns:{prefix}="urn:{prefix}"' for prefix in prefixes)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description {namespaces} {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def write_jpeg(path, pixels=None, *, tags=b"", gps=False, altitude=None, orientation=1):
    """Write a JPEG with EXIF and XMP tags. At 600 x 400, the focal length is 600 pixels."""
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {Base.FocalLengthIn35mmFilm: 36, Base.DateTimeOriginal: "2024:09:12 10:30:00"}
    if gps:
        exif[ExifTags.IFD.GPSInfo] = {
            GPS.GPSLongitudeRef: "E",
            GPS.GPSLongitude: (120.0, 30.0, 0.0),
            GPS.GPSLatitudeRef: "N",
            GPS.GPSLatitude: (36.0, 15.0, 0.0),
        } | ({GPS.GPSAltitude: altitude} if altitude else {})
    path.parent.mkdir(exist_ok=True)
    image = Image.fromarray(make_test_image() if pixels is None else pixels)
    image.save(path, "JPEG", quality=95, subsampling=0, exif=exif, xmp=tags)
    return path


def write_oriented_jpeg(path, upright_pixels, orientation, **tags):
    """Write a JPEG that decodes to `upright_pixels` once its EXIF `orientation` is applied."""
    transpose = Image.Transpose
    inverse_transposes = [None, transpose.FLIP_LEFT_RIGHT, transpose.ROTATE_180, transpose.FLIP_TOP_BOTTOM]
    inverse_transposes += [
        transpose.TRANSPOSE,
        transpose.ROTATE_90,
        transpose.TRANSVERSE,
        transpose.ROTATE_270,
    ]
    stored_pixels = (
        upright_pixels
        if orientation == 1
        else np.asarray(Image.fromarray(upright_pixels).transpose(inverse_transposes[orientation - 1]))
    )
    return write_jpeg(path, stored_pixels, orientation=orientation, **tags)


def write_tiff(path, pixels=None, *, prepare=None, **profile):
    bands = np.atleast_3d(make_test_image() if pixels is None else pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", driver="GTiff", dtype=bands.dtype, **shape, **profile) as dataset,
    ):
        if prepare:
            prepare(dataset)
        dataset.write(bands)
    return path


def write_flat_dem(path, height_m, cell_degrees=2e-5, **options):
    """Write a DEM of constant `height_m`, centered on `LON`, `LAT`."""
    transform = rasterio.Affine(
        cell_degrees, 0, LON - 100 * cell_degrees, 0, -cell_degrees, LAT + 100 * cell_degrees
    )
    return write_tiff(
        path, np.full((200, 200), height_m, np.float32), crs="EPSG:4326", transform=transform, **options
    )


def compute_east_north_offset(lon, lat, origin=(LON, LAT)):
    """Return the geodesic (east, north) offset of `lon`, `lat` from `origin`, in metres."""
    bearing, _, distance_m = Geod(ellps="WGS84").inv(*origin, lon, lat)
    return distance_m * np.sin(np.radians(bearing)), distance_m * np.cos(np.radians(bearing))


class RedPatchModel:
    """Fake model that detects each red patch whose box intersects the block.

    A patch on a block boundary is therefore reported by both blocks.
    """

    uses_gpu = False

    def __init__(self):
        self.card = read_card()
        self.requested_blocks = []

    def detect(self, source, gsd_m, block, min_score=None):
        self.requested_blocks.append(block)
        window = block.add_margin(64, source.width, source.height)
        pixels = source.read(window, (window.width, window.height))
        if pixels is None:
            return []
        stats = cv2.connectedComponentsWithStats((pixels[..., 0] > 125).astype(np.uint8))[2][1:].tolist()
        boxes = [
            Window(x + window.x0, y + window.y0, x + w + window.x0, y + h + window.y0)
            for x, y, w, h, _ in stats
        ]
        intersecting_boxes = [box for box in boxes if shapely.box(*box).intersects(shapely.box(*block))]
        return [Detection(box, 0.9, shapely.box(*box), stage="red") for box in intersecting_boxes]

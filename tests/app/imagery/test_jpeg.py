import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.synthetic_images import UTM_PROFILE, write_tiff
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_models.core.source import Window

SCENE = cv2.resize(np.random.default_rng(0).integers(30, 255, (20, 30, 3), np.uint8), (901, 603))
JPEG_BLOCK_OPTIONS = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 95, **UTM_PROFILE}


def read_window(path, window, downscale=1):
    with open_image(path, path.name) as reader:
        return reader.read(window, (max(window.width // downscale, 1), max(window.height // downscale, 1)))


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {"progressive": True}), ("RGB", {"subsampling": 0}), ("RGB", {"keep_rgb": True}), ("CMYK", {})],
)
@pytest.mark.parametrize("padding", [b"", b"\0\0\0"])
def test_photo_reader_matches_pillow_for_jpeg_variants(mode, options, padding, tmp_path):
    Image.fromarray(SCENE).convert(mode).save(path := tmp_path / "a.jpg", **options)
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", padding + b"\xff\xda", 1))
    with Image.open(path) as pil_image:
        assert (
            np.abs(
                read_window(path, Window(0, 0, 901, 603)) - np.asarray(pil_image.convert("RGB"), int)
            ).max()
            <= 2
        )


@pytest.mark.parametrize("side", [1, 3, 9, 17])
@pytest.mark.parametrize("downscale", [2, 8])
def test_photo_reader_downscales_tiny_jpeg(side, downscale, tmp_path):
    Image.new("RGB", (side, side + 2), (200, 90, 60)).save(path := tmp_path / "a.jpg")
    assert (
        np.abs(read_window(path, Window(0, 0, side, side + 2), downscale) - np.array([200, 90, 60])).max()
        <= 3
    )


@pytest.mark.parametrize(
    "layout", [{"tiled": True}, {"tiled": True, "jpegtablesmode": 0}, {"blockysize": 16}]
)
@pytest.mark.parametrize("downscale", [1, 2, 4, 8])
def test_jpeg_block_reader_matches_gdal_without_fallback(layout, downscale, tmp_path, monkeypatch):
    path, window = (
        write_tiff(tmp_path / "a.tif", SCENE, **JPEG_BLOCK_OPTIONS, **layout),
        Window(200, 104, 896, 600),
    )
    with rasterio.open(path) as dataset:
        gdal_pixels = np.dstack(dataset.read())[window.slices]
    monkeypatch.setattr("wiltwatch_app.imagery.raster.RasterReader._interleave_bands", None)
    expected = cv2.resize(gdal_pixels, None, fx=1 / downscale, fy=1 / downscale, interpolation=cv2.INTER_AREA)
    assert np.abs(read_window(path, window, downscale).astype(int) - expected).mean() < 1.5
    assert read_window(path, Window(890, 590, 901, 603), downscale).all()


def test_raster_reader_applies_mask_to_downscaled_jpeg_blocks(tmp_path):
    valid_mask = np.full((603, 901), 255, np.uint8)
    valid_mask[:, :400] = 0
    path = write_tiff(
        tmp_path / "a.tif",
        SCENE,
        prepare=lambda dataset: dataset.write_mask(valid_mask),
        tiled=True,
        **JPEG_BLOCK_OPTIONS,
    )
    pixels = read_window(path, Window(0, 0, 900, 600), downscale=4)
    assert not pixels[:, :100].any()
    assert pixels[:, 100:].all()


def test_raster_reader_treats_sparse_block_as_nodata(tmp_path):
    pixels = SCENE.copy()
    pixels[:256, :256] = 0
    path = write_tiff(tmp_path / "a.tif", pixels, tiled=True, sparse_ok=True, **JPEG_BLOCK_OPTIONS)
    assert read_window(path, Window(0, 0, 256, 256)) is None
    assert np.abs(read_window(path, Window(0, 0, 901, 603)).astype(int) - pixels).mean() < 2

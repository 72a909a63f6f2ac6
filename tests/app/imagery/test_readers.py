import cv2
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps
from rasterio.enums import ColorInterp

from tests.synthetic_images import (
    GREEN,
    RED,
    UTM_PROFILE,
    make_test_image,
    make_xmp,
    write_jpeg,
    write_oriented_jpeg,
    write_tiff,
)
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery import readers
from wiltwatch_app.imagery.raster import RasterReader
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_models.core.source import Window

NODATA_ENCODINGS = [0, 255, "mask", "alpha", "alpha after infrared"]
JPEG_BLOCKS = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}
NOISE = np.random.default_rng(0).integers(1, 255, (400, 600, 3), np.uint8)


def read_image(path, downscale=1):
    with open_image(path, path.name) as reader:
        size = reader.width // downscale, reader.height // downscale
        return reader.read(Window(0, 0, reader.width, reader.height), size)


def make_tiled_copy(path):
    with open_image(path, path.name) as mosaic:
        mosaic.write_tiled_copy(path.with_name("tiled.tif"))
    return path.with_name("tiled.tif")


def truncate_to_half(path, fill=b""):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + fill * (len(data) // 2))


INVALID_FILES = {
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "text": (lambda path: path.write_text("Flight notes"), "not an image"),
    "virtual raster": (
        lambda path: path.write_text('<VRTDataset rasterXSize="9" rasterYSize="9"/>'),
        "not an image",
    ),
    "header only": (lambda path: path.write_bytes(b"\xff\xd8\xff\xe0\x00"), "ends after 5 bytes"),
    "half a jpeg": (lambda path: truncate_to_half(write_jpeg(path, NOISE)), "middle of the image data"),
    "jpeg that ends in zeros": (
        lambda path: truncate_to_half(write_jpeg(path, NOISE), b"\0"),
        "middle of the image data",
    ),
    "half a png": (
        lambda path: (Image.fromarray(NOISE).save(path, "PNG"), truncate_to_half(path)),
        "middle of the image data",
    ),
    "half a tiff": (
        lambda path: truncate_to_half(write_tiff(path, NOISE, compress="lzw", **UTM_PROFILE)),
        "middle of the image data",
    ),
    "half a tiled tiff": (
        lambda path: truncate_to_half(write_tiff(path, NOISE, compress="deflate", tiled=True)),
        "middle of the image data",
    ),
    "half a tiff of jpeg blocks": (
        lambda path: truncate_to_half(write_tiff(path, NOISE, **JPEG_BLOCKS)),
        "middle of the image data",
    ),
    "tiff of jpeg blocks that ends in zeros": (
        lambda path: truncate_to_half(write_tiff(path, NOISE, **JPEG_BLOCKS), b"\0"),
        "middle of the image data",
    ),
    "thermal": (
        lambda path: write_jpeg(path, tags=make_xmp('drone-dji:ImageSource="InfraredCamera"')),
        "thermal",
    ),
    "grey jpeg": (lambda path: write_jpeg(path, NOISE[..., 0]), "no red, green and blue"),
    "one band": (lambda path: write_tiff(path, NOISE[..., 0]), "no red, green and blue"),
}


@pytest.mark.parametrize("kind", INVALID_FILES)
def test_open_image_rejects_invalid_file_with_name_and_cause(kind, tmp_path):
    write_file, cause = INVALID_FILES[kind]
    write_file(tmp_path / "DJI_0412.JPG")
    with pytest.raises(InvalidInputError, match=f"^DJI_0412.JPG .*{cause}"):
        read_image(tmp_path / "DJI_0412.JPG")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photo_reader_matches_pillow_exif_transpose(orientation, tmp_path):
    path = write_oriented_jpeg(tmp_path / "a.jpg", make_test_image(), orientation)
    with Image.open(path) as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored), int)
    assert np.abs(expected - make_test_image()).mean() < 2
    assert np.abs(read_image(path) - expected).max() <= 2
    assert np.abs(read_image(path, downscale=4) - expected[2::4, 2::4]).mean() < 2


def test_photo_reader_decodes_once_at_reduced_scale(tmp_path, monkeypatch):
    decoded, decode = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg,
        "decode_jpeg",
        lambda *args, **kwargs: decoded.append(decode(*args, **kwargs)) or decoded[-1],
    )
    with open_image(write_jpeg(tmp_path / "a.jpg"), "a.jpg") as photo:
        assert not decoded
        photo.read(Window(0, 0, 301, 400), (151, 200))
        patch = photo.read(Window(400, 80, 448, 128), (16, 16))
    assert [pixels.shape for pixels in decoded] == [(200, 300, 3)]
    assert np.abs(patch.astype(int) - RED).max() < 6


@pytest.mark.parametrize("peak", [4095, 10_000, 65_535])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_read_normalizes_16_bit_image_for_any_peak_value(peak, suffix, tmp_path):
    pixels_16_bit, path = (NOISE / 254 * peak).astype(np.uint16), tmp_path / f"a.{suffix}"
    write_tiff(path, pixels_16_bit) if suffix == "tif" else cv2.imwrite(str(path), pixels_16_bit[..., ::-1])
    assert np.abs(read_image(path).astype(int) - NOISE).max() <= 2


def write_half_nodata_tiff(nodata_encoding, path):
    valid_mask = np.zeros((400, 600), np.uint8)
    valid_mask[:, 300:] = 255
    if nodata_encoding in (0, 255):
        return write_tiff(
            path,
            np.where(valid_mask[..., None], make_test_image(), nodata_encoding).astype(np.uint8),
            nodata=nodata_encoding,
        )
    if nodata_encoding == "mask":
        return write_tiff(path, prepare=lambda dataset: dataset.write_mask(valid_mask))
    extra_bands = [NOISE[..., 0]] if nodata_encoding == "alpha after infrared" else []
    roles = [
        ColorInterp.red,
        ColorInterp.green,
        ColorInterp.blue,
        *[ColorInterp.undefined] * len(extra_bands),
        ColorInterp.alpha,
    ]
    return write_tiff(
        path,
        np.dstack([make_test_image(), *extra_bands, valid_mask]),
        prepare=lambda dataset: setattr(dataset, "colorinterp", roles),
    )


@pytest.mark.parametrize("nodata_encoding", NODATA_ENCODINGS)
def test_raster_reader_returns_black_for_nodata_and_none_for_empty_window(nodata_encoding, tmp_path):
    with open_image(write_half_nodata_tiff(nodata_encoding, tmp_path / "a.tif"), "a.tif") as mosaic:
        assert mosaic.read(Window(0, 0, 300, 400), (300, 400)) is None
        assert mosaic.read(Window(299, 0, 301, 1), (2, 1)).tolist() == [[[0, 0, 0], list(GREEN)]]


def test_raster_reader_keeps_pixel_with_one_band_at_nodata_value(tmp_path):
    bright = np.full((8, 8, 3), (255, 200, 150), np.uint8)
    assert (read_image(write_tiff(tmp_path / "a.tif", bright, nodata=255)) == bright).all()


def test_raster_reader_selects_multispectral_bands_by_name(tmp_path):
    def set_band_names(dataset):
        dataset.descriptions = ("Blue", "Green", "Red", "Red edge", "NIR")

    path = write_tiff(
        tmp_path / "a.tif", np.dstack([make_test_image()[..., ::-1], NOISE[..., :2]]), prepare=set_band_names
    )
    assert (read_image(path) == make_test_image()).all()
    assert (read_image(make_tiled_copy(path)) == make_test_image()).all()


def test_raster_reader_chunked_read_matches_single_resize(tmp_path):
    wide = np.tile(NOISE[:40], (1, 10, 1))
    expected = cv2.resize(wide, (1500, 10), interpolation=cv2.INTER_AREA)
    chunked = read_image(write_tiff(tmp_path / "a.tif", wide, bigtiff="yes"), downscale=4)
    assert np.abs(chunked.astype(int) - expected).max() <= 1


def test_raster_reader_ignores_external_overviews_and_world_file(tmp_path):
    other = write_tiff(tmp_path / "other.tif", np.full((100, 150, 3), RED, np.uint8))
    path = write_tiff(
        tmp_path / "a.tif",
        make_test_image(boxes=()),
        prepare=lambda dataset: dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(other)),
    )
    (tmp_path / "a.tfw").write_text("1\n0\n0\n-1\n5\n5\n")
    with open_image(path, "a.tif") as mosaic:
        assert mosaic.dataset.overviews(1) == []
        assert mosaic.header.transform is None
    assert (read_image(path, downscale=4) == GREEN).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_open_image_uses_raster_reader_above_max_photo_pixels(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_PHOTO_PIXELS", 1000)
    Image.fromarray(make_test_image()).save(tmp_path / "a", kind)
    with open_image(tmp_path / "a", "a") as mosaic:
        assert isinstance(mosaic, RasterReader) and mosaic.has_slow_window_reads
        mosaic.write_tiled_copy(tmp_path / "tiled.tif")
    assert np.abs(read_image(tmp_path / "tiled.tif").astype(int) - make_test_image()).mean() < 2


@pytest.mark.parametrize("nodata_encoding", NODATA_ENCODINGS)
def test_write_tiled_copy_preserves_nodata(nodata_encoding, tmp_path):
    path = write_half_nodata_tiff(nodata_encoding, tmp_path / "a.tif")
    assert (read_image(make_tiled_copy(path)) == read_image(path)).all()


def test_write_tiled_copy_reports_truncated_file(tmp_path):
    truncate_to_half(write_tiff(tmp_path / "a.tif", NOISE, compress="lzw"))
    with pytest.raises(InvalidInputError, match="middle of the image data"):
        make_tiled_copy(tmp_path / "a.tif")


def test_open_image_rejects_tiff_above_max_block_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("wiltwatch_app.imagery.raster.MAX_BLOCK_BYTES", 100_000)
    path = write_tiff(tmp_path / "a.tif", NOISE, tiled=True, blockxsize=512, blockysize=512)
    with pytest.raises(InvalidInputError, match="Export it again, tiled"):
        read_image(path)

import numpy as np

from wiltwatch_models.inference.color_balance import CELL_PX, normalize_colors, normalize_crop_colors


def make_forest_image(colour):
    pixels = np.full((320, 640, 3), colour, np.uint8)
    pixels[150:170, 150:170, 0] += 30
    return pixels


def test_normalize_colors_reduces_color_cast_and_keeps_contrast():
    plain, cast = (
        normalize_colors(make_forest_image(c), CELL_PX).astype(int) for c in ((70, 90, 60), (100, 120, 90))
    )
    assert np.abs(cast - plain - 9).max() <= 2
    assert plain[160, 160, 0] - plain[160, 200, 0] > 45


def test_normalize_colors_ignores_nodata_pixels():
    full_image, partial_image = make_forest_image((70, 90, 60)), make_forest_image((70, 90, 60))
    partial_image[:, 480:] = 0
    difference = normalize_colors(full_image, CELL_PX).astype(int) - normalize_colors(partial_image, CELL_PX)
    assert np.abs(difference[:, :480]).max() <= 2


def test_normalize_crop_colors_matches_full_image():
    pixels = make_forest_image((70, 90, 60))
    pixels[:, 400:] = (200, 120, 90)
    crop = normalize_crop_colors(pixels[128:192, 128:192], pixels, np.array([160.0, 160]))
    assert np.abs(crop.astype(int) - normalize_colors(pixels, CELL_PX)[128:192, 128:192]).max() <= 2

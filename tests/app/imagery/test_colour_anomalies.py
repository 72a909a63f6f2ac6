import numpy as np
import pytest

from tests.synthetic_images import make_test_image, write_tiff
from wiltwatch_app.imagery.colour_anomalies import find_colour_anomalies
from wiltwatch_app.imagery.readers import open_image


def test_find_colour_anomalies_finds_each_crown_once_and_ignores_nodata(tmp_path):
    # At 0.5 m a pixel, a block ends at x = 1024.
    pixels = make_test_image(1200, 100, [(300, 40, 309, 49), (1020, 40, 1029, 49)])
    pixels[:, :100] = pixels[30:40, 600:610] = 0
    with open_image(write_tiff(tmp_path / "a.tif", pixels), "a.tif") as reader:
        anomalies = find_colour_anomalies(reader, 0.5)
    assert anomalies[:, :2] == pytest.approx(np.array([(304.5, 44.5), (1024.5, 44.5)]), abs=1)

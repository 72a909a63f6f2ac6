import numpy as np
import pytest

from tests.synthetic_images import make_test_image
from wiltwatch_app.tiles import pyramid
from wiltwatch_app.tiles.pyramid import Pyramid
from wiltwatch_models.core.source import ArraySource, Window

WIDTH, HEIGHT = 2101, 1303
PATCH = (1001, 495, 1190, 641)


@pytest.fixture
def complete_pyramid(tmp_path, monkeypatch):
    """A pyramid with tiles small enough to give many archives and two tiers, as a gigapixel mosaic has."""
    monkeypatch.setattr(pyramid, "TILE_PX", 32)
    monkeypatch.setattr(pyramid, "ARCHIVE_PX", 512)
    pixels = make_test_image(WIDTH, HEIGHT, [PATCH])
    pixels[:, :300] = 0
    result = Pyramid(tmp_path, WIDTH, HEIGHT)
    for archive_key in result.iter_missing_archives():
        assert not result.is_complete
        result.write_archive(archive_key, ArraySource(pixels))
    assert result.is_complete
    return result


def test_pyramid_read_preserves_position_across_archives_at_every_scale(complete_pyramid):
    window = Window(333, 77, WIDTH, HEIGHT)
    for downscale in (1, 1.7, 4, 11, 33):
        size = round(window.width / downscale), round(window.height / downscale)
        redness = np.clip(complete_pyramid.read(window, size)[..., 0] - 58.0, 0, None)
        ys, xs = np.indices(redness.shape) + 0.5
        centroid = (
            np.average(xs, weights=redness) * window.width / size[0] + 333,
            np.average(ys, weights=redness) * window.height / size[1] + 77,
        )
        assert centroid == pytest.approx((1095.5, 568), abs=0.4 * downscale)


def test_pyramid_read_keeps_nodata_black(complete_pyramid):
    assert complete_pyramid.read(Window(0, 0, 256, 256), (256, 256)) is None
    edge = complete_pyramid.read(Window(290, 0, 310, 20), (20, 20))
    assert not edge[:, :10].any() and edge[:, 10:].any(axis=2).all()

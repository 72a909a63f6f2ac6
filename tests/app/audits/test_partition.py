import numpy as np
import pytest
import shapely
from shapely.affinity import rotate

from wiltwatch_app.audits.partition import assign_ground, divide_region


@pytest.mark.parametrize("seed", range(5))
def test_assign_ground_partitions_union_of_footprints(seed):
    generator = np.random.default_rng(seed)
    corners = generator.uniform(0, 200, (30, 2))
    footprints = [
        rotate(shapely.box(*corner, *(corner + generator.uniform(20, 120, 2))), generator.uniform(0, 90))
        for corner in corners
    ]
    footprints += footprints[:4]
    parts = assign_ground(footprints, generator.random(34) > 0.15, spacing_m=40)
    expected_area = shapely.union_all(footprints).area
    assert shapely.area(parts).sum() == pytest.approx(expected_area, rel=1e-4)
    assert shapely.union_all(parts).area == pytest.approx(expected_area, rel=1e-4)
    assert shapely.area(shapely.difference(parts, footprints)).max() < 1


def test_assign_ground_gives_photos_their_central_ground():
    footprints = [shapely.box(x, 0, x + 100, 80) for x in range(0, 170, 10)]
    parts = assign_ground(footprints, [True] * 17, spacing_m=40)
    assert [part.bounds[::2] for part in parts if part.area] == [
        (0, 70),
        (70, 110),
        (110, 150),
        (150, 190),
        (190, 260),
    ]


def test_divide_region_covers_region_without_excluded_part():
    region = shapely.Point(600, 600).buffer(550).difference(shapely.box(500, 500, 640, 700))
    excluded = shapely.box(0, 0, 700, 300)
    plots = divide_region(region, 200, excluded)
    assert shapely.area(plots).sum() == pytest.approx(region.difference(excluded).area, rel=1e-4)
    assert shapely.union_all(plots).symmetric_difference(region.difference(excluded)).area < 10
    assert not len(divide_region(region, 200, region))

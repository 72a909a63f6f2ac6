import pytest

from tests.scripted_survey import get_cell_box, make_detection


@pytest.fixture
def overlapping_survey(scripted_survey):
    """Cell 0 is detected in 1 of 3 images, cell 14 in 2 of 3, cell 29 in all 3, and cell 11 in 1 of 4."""
    detections = {
        0: make_detection(0, 0.7, size_px=10),
        11: make_detection(11, 0.4),
        14: make_detection(14, 0.65),
        29: make_detection(29, 0.6, size_px=38),
    }
    for cells in ([0, 11, 14, 29], [14, 29], [29]):
        scripted_survey.add_image([detections[cell] for cell in cells])
    scripted_survey.add_image([], east_m=50)
    return scripted_survey


@pytest.mark.both_databases
def test_agreement_is_counted_and_orders_the_queue(overlapping_survey):
    trees = overlapping_survey.get_trees_by_cell()
    counts = {
        cell: (tree["detected_image_count"], tree["covering_image_count"]) for cell, tree in trees.items()
    }
    assert counts == {0: (1, 3), 11: (1, 4), 14: (2, 3), 29: (3, 3)}
    assert overlapping_survey.list_queue_cells() == [29, 14, 0, 11]

    missed_views = overlapping_survey.client.get(f"/trees/{trees[11]['id']}/missed-views").json()["items"]
    assert [view["image_name"] for view in missed_views] == ["2.tif", "3.tif", "4.tif"]
    assert missed_views[0]["box"] == pytest.approx(get_cell_box(11), abs=1)
    assert missed_views[2]["box"] == pytest.approx(get_cell_box(1), abs=1)
    assert overlapping_survey.client.get(f"/trees/{trees[29]['id']}/missed-views").json()["items"] == []


def test_agreement_and_crown_area_filter_lists_and_hand_outs(overlapping_survey):
    overlapping_survey.add_image([make_detection(100, 0.5)], is_georeferenced=False)
    # The crown areas of cells 0, 11, 14 and 29 are 0.8, 7.1, 7.1 and 11.3 m2. That of cell 100 is unknown.
    for name, value, expected in [
        ("min_detected_image_count", 2, {14, 29}),
        ("max_detected_image_count", 1, {0, 11, 100}),
        ("min_crown_area_m2", 8, {29, 100}),
        ("max_crown_area_m2", 1, {0, 100}),
    ]:
        assert set(overlapping_survey.get_trees_by_cell(f"{name}={value}")) == expected
        assert set(overlapping_survey.list_queue_cells(**{name: value})) == expected

import pytest
import shapely

from tests.split_locations import find_corner_in_splits
from tests.synthetic_images import RED

GREY, ROOF, SOIL = (150, 150, 150), (220, 30, 30), (170, 120, 60)
A, B, C, D, E, F = ((40 + 80 * n, 100, 80 + 80 * n, 140) for n in range(6))


def get_detection_counts(score):
    return score["found"], score["false_alarms"]


def test_comparison_scores_only_checked_test_areas_and_lists_differences(harness):
    harness.colors_by_version[harness.starter_version] = [RED, ROOF]
    patches = {A: RED, B: GREY, C: GREY, D: ROOF, E: SOIL, F: RED}
    images = [harness.submit_image(patches, split, gsd=0.08) for split in ("test", "train", "val")]
    # This image is not fully checked, so the candidate's detections in it must not count as false positives.
    harness.add_verdicts(harness.submit_image({A: RED, B: GREY}, "test"), "confirmed")
    for image in images:
        harness.add_verdicts(image, "confirmed", A)
        harness.add_verdicts(image, "rejected", D)
        for missed_box in (B, C):
            harness.post_json(f"/images/{image['id']}/trees", box=missed_box)
        harness.add_checked_area(image, (0, 0, 500, 400))
        harness.add_checked_area(image, (0, 0, 300, 200))

    result = harness.compare_model(harness.add_model(GREY, SOIL))
    area_km2 = 500 * 400 * 0.08**2 / 1e6
    assert (result["trees"], result["undecided"], result["area_km2"]) == (3, 1, pytest.approx(area_km2))
    assert (get_detection_counts(result["base"]), get_detection_counts(result["candidate"])) == (
        (1, 1),
        (2, 1),
    )
    assert result["candidate"]["recall"] == pytest.approx(2 / 3)
    assert result["candidate"]["false_alarms_per_km2"] == pytest.approx(1 / area_km2)
    assert [(difference["change"], tuple(difference["box"])) for difference in result["differences"]] == [
        ("tree_gained", B),
        ("tree_gained", C),
        ("tree_lost", A),
        ("alarm_dropped", D),
        ("alarm_added", E),
    ]


def test_comparison_gives_no_area_or_rate_at_unknown_resolution(harness):
    harness.add_checked_area(harness.add_confirmed_trees(2, "test"))
    result = harness.compare_model(harness.add_model(RED))
    assert (result["trees"], result["area_km2"], result["candidate"]["false_alarms_per_km2"]) == (
        2,
        None,
        None,
    )


def test_comparison_without_checked_area_has_no_metrics_and_suggests_locations(harness):
    harness.add_checked_area(harness.add_confirmed_trees(2, "train"))
    test_image = harness.add_confirmed_trees(2, "test")
    result = harness.compare_model(harness.add_model(RED))
    assert (result["area_km2"], result["candidate"]["recall"]) == (0, None)
    assert [
        location["image_id"] for location in harness.get_json("/training-readiness")["places_to_check"]
    ] == [test_image["id"]]
    harness.add_checked_area(test_image)
    assert harness.get_json("/training-readiness")["places_to_check"] == []


def test_outline_iou_uses_only_manually_drawn_outlines(harness):
    image = harness.submit_image({A: RED, B: RED, C: RED}, "test")
    harness.add_verdicts(image, "confirmed")
    harness.add_checked_area(image)
    for box, drawn in ((A, True), (B, False)):
        half_mask = shapely.box(*box[:3], box[3] - 20).__geo_interface__
        tree = harness.get_trees_by_box(image)[box]
        harness.post_json(
            f"/trees/{tree['id']}/corrections", image_id=image["id"], box=box, mask=half_mask, drawn=drawn
        )
    result = harness.compare_model(harness.add_model(RED))
    assert (result["drawn_outlines"], result["base"]["outline_iou"]) == (1, 0.5)


def test_comparison_excludes_split_buffer_and_duplicate_images(harness):
    near_box, far_box = (510, 100, 550, 140), (800, 100, 840, 140)
    # The split boundary then lies between pixel columns 450 and 490.
    east, north = find_corner_in_splits("train", "test")
    for survey in ("May", "May again"):
        mosaic = harness.submit_image(
            {A: RED, near_box: RED, far_box: RED}, (east + 3, north), survey, (1000, 400)
        )
        harness.add_verdicts(mosaic, "confirmed")
        harness.add_checked_area(mosaic)
    result = harness.compare_model(harness.add_model(GREY))
    assert [tuple(difference["box"]) for difference in result["differences"]] == [far_box]
    assert 0 < result["area_km2"] < 40 * 40 / 1e6


def test_comparison_excludes_training_image_moved_to_test_split(harness):
    image = harness.add_confirmed_trees(10, "train")
    harness.add_checked_area(image)
    child_version = harness.retrain_model()
    east, north = find_corner_in_splits("test", side_m=120)
    world_file = f"0.08\n0\n0\n-0.08\n{east + 30}\n{north - 30}\n".encode()
    files = [("files", (image["name"].replace(".png", ".pgw"), world_file))]
    harness.api.post("/jobs", files=files, data={"survey": "North", "crs": "EPSG:32651"}).raise_for_status()
    harness.run_tasks()
    assert harness.compare_model(harness.add_model(RED))["trees"] == 10
    assert harness.compare_model(child_version)["trees"] == 0

    harness.post_json(f"/models/{child_version}/activate")
    harness.add_confirmed_trees(11, "train")
    grandchild_version = harness.retrain_model()
    harness.post_json(f"/models/{child_version}/rollback")
    assert harness.compare_model(grandchild_version)["trees"] == 0

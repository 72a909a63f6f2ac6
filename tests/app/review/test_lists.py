import pytest

from testing.deployment import fetch_all_items
from testing.image_rows import add_image
from wiltwatch_app.db.images import Run
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.sample.files import CORNER, CRS


@pytest.mark.both_databases
def test_tree_filter_is_consistent_across_list_cards_points_and_export(reviewer_client, row_factory):
    image = row_factory.create_image()
    position = {"lon": 120.5, "lat": 36.25, "accuracy_m": 1}
    expected_ids = [
        row_factory.create_tree(image, score=0.9, status="confirmed", **position).id,
        row_factory.create_tree(image, score=0.6, status="unsure", **position).id,
    ]
    unlocated_id = row_factory.create_tree(image, score=0.9, status="confirmed").id
    row_factory.create_tree(image, score=0.4, status="confirmed", **position)
    row_factory.create_tree(image, score=0.9, status="rejected", **position)
    row_factory.create_tree(image, score=0.9, status="confirmed", state="superseded", **position)
    url, query = f"/surveys/{image.survey_id}", "status=confirmed&status=unsure&min_score=0.5"

    for path in ("trees", "tree-cards"):
        trees = fetch_all_items(reviewer_client, f"{url}/{path}?limit=2&{query}")
        assert [tree["id"] for tree in trees] == [*expected_ids, unlocated_id]
    assert reviewer_client.get(f"{url}/tree-points?{query}").json() == {
        "points": {
            "confirmed": f"{expected_ids[0]},1205000000,362500000",
            "unsure": f"{expected_ids[1]},1205000000,362500000",
        },
        "unplaced": 1,
    }
    features = reviewer_client.get(f"{url}/exports/geojson?{query}").json()["features"]
    assert [feature["properties"]["number"] for feature in features] == [1, 2, 3]


@pytest.mark.both_databases
def test_summary_counts_live_trees_and_images(reviewer_client, row_factory):
    survey = row_factory.create_survey()
    image = row_factory.create_image(survey)
    row_factory.create_image(survey, status="failed"), row_factory.create_image(survey, status="running")
    row_factory.create_tree(image, crown_area_m2=5), row_factory.create_tree(image, state="superseded")
    (
        row_factory.create_tree(image, status="confirmed", crown_area_m2=7),
        row_factory.create_tree(image, status="confirmed", crown_area_m2=4),
    )
    assert reviewer_client.get(f"/surveys/{survey.id}/summary").json() == {
        "trees": 3,
        "counts": {"suspected": 1, "confirmed": 2, "rejected": 0, "unsure": 0},
        "confirmed_crown_area_m2": 11,
        "unmeasured_confirmed_count": 0,
        "images": {"total": 3, "waiting": 1, "done": 1, "failed": 1, "cancelled": 0},
        "bounds": None,
    }


def add_hectare_mosaic(context, survey, east_m):
    transform = (0.1, 0, CORNER[0] + east_m, 0, -0.1, CORNER[1])
    placement = MapPlacement(width=1000, height=1000, crs=CRS, transform=transform)
    with context.database.open_transaction() as db:
        image = add_image(db, survey.id, placement, [])
        db.get(Run, image.current_run_id).ground = image.footprint
        return image.id, placement


def test_get_coverage_counts_overlapping_area_once(reviewer_client, row_factory, context):
    survey = row_factory.create_survey()
    url = f"/surveys/{survey.id}/coverage"
    assert reviewer_client.get(url).json() == {"placed_m2": 0, "unplaced_m2": 0, "unmeasured_image_count": 0}
    row_factory.create_image(survey, width=1000, height=500, gsd_m=0.1)
    add_hectare_mosaic(context, survey, 0), add_hectare_mosaic(context, survey, 50)
    assert reviewer_client.get(url).json() == pytest.approx(
        {"placed_m2": 15_000, "unplaced_m2": 5000, "unmeasured_image_count": 0}, rel=0.002
    )


def test_get_spot_returns_image_with_position_closest_to_centre(reviewer_client, row_factory, context):
    survey = row_factory.create_survey()
    (_, west), (east_id, _) = add_hectare_mosaic(context, survey, 0), add_hectare_mosaic(context, survey, 50)
    lon, lat = west.locate_pixels([900, 400]).lonlat[0]
    spot = reviewer_client.get(f"/surveys/{survey.id}/spot?lon={lon}&lat={lat}").json()
    assert (spot["image_id"], round(spot["x"]), round(spot["y"])) == (east_id, 400, 400)
    assert reviewer_client.get(f"/surveys/{survey.id}/spot?lon={lon + 1}&lat={lat}").status_code == 404

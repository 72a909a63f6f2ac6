import numpy as np
import pytest

from testing.image_rows import add_image
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.geo.map_placement import MapPlacement


def make_mosaic_placement(gsd_m, east):
    side_px = round(100 / gsd_m)
    return MapPlacement(
        width=side_px, height=side_px, crs="EPSG:32651", transform=(gsd_m, 0, east, 0, -gsd_m, 3_998_000)
    )


@pytest.mark.both_databases
def test_get_comparison_returns_later_region_for_matched_and_unmatched_trees(
    row_factory, db, reviewer_client
):
    earlier, later = row_factory.create_survey(), row_factory.create_survey()
    add_image(
        db, earlier.id, make_mosaic_placement(0.1, 284_000), [(x, 500, x + 40, 540) for x in (100, 500, 900)]
    )
    add_image(
        db, later.id, make_mosaic_placement(0.05, 284_030), [(400, 1000, 480, 1080), (800, 100, 880, 180)]
    )
    db.query(Tree).filter_by(survey_id=earlier.id).update({"status": "confirmed"})
    db.commit()
    url = f"/surveys/{later.id}/comparison/{earlier.id}"

    first_page = reviewer_client.get(f"{url}/earlier?limit=2").json()
    (outside, matched), (missed,) = (
        first_page["items"],
        reviewer_client.get(first_page["next"]).json()["items"],
    )
    assert first_page["total"] == 3
    assert (outside["match"], outside["other_sight"]) == (None, None)
    assert (matched["match"]["survey_id"], matched["other_sight"]["box"]) == (
        later.id,
        [400, 1000, 480, 1080],
    )
    assert (missed["match"], missed["follow_up"], missed["tree"]["felled"]) == (None, None, False)
    assert np.allclose(missed["other_sight"]["box"], (1200, 1000, 1280, 1080), atol=0.5)

    (new,) = reviewer_client.get(f"{url}/new").json()["items"]
    assert np.allclose(new["other_sight"]["box"], (700, 50, 740, 90), atol=0.5)
    assert reviewer_client.get(f"/surveys/{later.id}/comparison/{later.id}/new").status_code == 422

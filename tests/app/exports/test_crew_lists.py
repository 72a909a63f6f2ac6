import re

import pytest

TREE_COLUMNS = [
    {},
    {"felled": True},
    {"follow_up": "gone"},
    {"ground_check": "other_cause"},
    {"ground_check": "pine_wilt", "follow_up": "standing"},
    {"status": "unsure"},
    {"lon": None, "lat": None},
]


@pytest.fixture
def survey_url(row_factory):
    image = row_factory.create_image()
    for columns in TREE_COLUMNS:
        row_factory.create_tree(image, **{"status": "confirmed", "lon": 120, "lat": 36} | columns)
    return f"/surveys/{image.survey_id}"


@pytest.mark.both_databases
def test_crew_lists_omit_felled_gone_and_ruled_out_trees_unless_requested(survey_url, reviewer_client):
    for query, expected_numbers in {
        "": [1, 5, 7],
        "felled=false": [1, 5, 7],
        "status=confirmed&status=unsure": [1, 5, 6, 7],
        "felled=true": [2],
        "follow_up=gone": [3],
        "follow_up=none": [1, 7],
        "ground_check=other_cause": [4],
    }.items():
        kml = reviewer_client.get(f"{survey_url}/exports/kml?{query}").text
        assert list(map(int, re.findall(r"<Placemark><name>(\d+)", kml))) == expected_numbers, query
        counts = reviewer_client.get(f"{survey_url}/exports/crew-counts?{query}").json()
        assert (sum(counts["counts"].values()), counts["unplaced"]) == (
            len(expected_numbers),
            7 in expected_numbers,
        )


def test_gpx_metadata_lists_trees_without_position(survey_url, reviewer_client):
    assert "no position: 7</desc></metadata>" in reviewer_client.get(f"{survey_url}/exports/gpx").text
    assert "no position" not in reviewer_client.get(f"{survey_url}/exports/gpx?number=1").text

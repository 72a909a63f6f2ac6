import csv
import json

import pytest
import shapely

from wiltwatch_app.db.images import Run

OUTCOME_NAMES = [
    "affected",
    "undecided",
    "failed",
    "processing",
    "partly_flown",
    "nothing_detected",
    "not_flown",
]


def make_cell_polygon(index, width_fraction=1.0):
    return shapely.geometry.mapping(
        shapely.box(120 + index / 100, 36, 120 + (index + width_fraction) / 100, 36.01)
    )


def put_compartment_file(client, names=OUTCOME_NAMES, file_name="林场.geojson"):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": make_cell_polygon(i)}
        for i, name in enumerate(names)
    ]
    return client.put(f"/compartment-files/{file_name}", content=json.dumps({"features": features}))


@pytest.fixture
def survey(row_factory, reviewer_client):
    survey = row_factory.create_survey()

    def add_covering_image(footprint, status="done"):
        west, south, east, north = shapely.geometry.shape(footprint).bounds
        image = row_factory.create_image(
            survey, status=status, footprint=footprint, west=west, south=south, east=east, north=north
        )
        row_factory.db.get(Run, image.current_run_id).ground = footprint if status == "done" else None
        return image

    image = add_covering_image(make_cell_polygon(0, 2.25))
    add_covering_image(make_cell_polygon(2), "failed")
    add_covering_image(make_cell_polygon(3), "running")
    for footprint in (make_cell_polygon(4, 0.4), make_cell_polygon(4, 0.5), make_cell_polygon(5)):
        add_covering_image(footprint)
    add_covering_image(make_cell_polygon(5), "failed")
    for i, status, felled in [
        (0, "confirmed", True),
        (0, "confirmed", False),
        (0, "suspected", False),
        (1, "unsure", False),
        (5, "rejected", False),
    ]:
        row_factory.create_tree(
            image, status=status, felled=felled, lon=120.005 + i / 100, lat=36.005, crown_area_m2=10
        )
    assert put_compartment_file(reviewer_client).json() == {"compartments": 7, "datum_error_m": 0}
    return survey


@pytest.mark.both_databases
def test_compartment_report_distinguishes_not_flown_failed_and_nothing_detected(survey, reviewer_client):
    items = reviewer_client.get(f"/surveys/{survey.id}/compartments").json()["items"]
    assert [item["outcome"] for item in items] == [item["name"] for item in items] == OUTCOME_NAMES
    assert [item["processed_share"] for item in items] == [1, 1, 0.25, 0, 0.5, 1, 0]
    assert [item["failed_share"] for item in items] == [0, 0, 0.75, 0, 0, 0, 0]
    assert [item["not_flown_share"] for item in items] == [0, 0, 0, 0, 0.5, 0, 1]
    assert [items[0][name] for name in ("confirmed", "crown_area_m2", "felled", "undecided")] == [2, 20, 1, 1]
    # At 36 degrees north, a cell of 0.01 degrees is 901.6 m by 1,109.6 m.
    assert items[0]["area_ha"] == pytest.approx(100.04, abs=0.02)


def test_compartment_report_is_served_as_csv_and_geojson(survey, reviewer_client):
    table = reviewer_client.get(f"/surveys/{survey.id}/compartments/csv").content.decode("utf-8-sig")
    assert [row["outcome"] for row in csv.DictReader(table.splitlines())] == OUTCOME_NAMES
    features = reviewer_client.get(f"/surveys/{survey.id}/compartments/geojson").json()["features"]
    assert shapely.geometry.shape(features[0]["geometry"]).equals(
        shapely.geometry.shape(make_cell_polygon(0))
    )


@pytest.mark.both_databases
def test_export_filters_trees_by_compartment_id(survey, reviewer_client):
    ids = [item["id"] for item in reviewer_client.get(f"/surveys/{survey.id}/compartments").json()["items"]]
    url = f"/surveys/{survey.id}/exports/geojson"
    counts = [
        len(reviewer_client.get(url, params={"compartment_id": item}).json()["features"]) for item in ids[:3]
    ]
    assert counts == [3, 1, 0]


def test_put_compartment_file_replaces_only_file_with_same_name(row_factory, reviewer_client):
    def list_ids_and_names():
        items = reviewer_client.get(f"/surveys/{survey.id}/compartments").json()["items"]
        return [(item["id"], item["name"]) for item in items]

    survey = row_factory.create_survey()
    put_compartment_file(reviewer_client, ["1", "2"], "east.json")
    put_compartment_file(reviewer_client, ["1"], "west.json")
    put_compartment_file(reviewer_client, ["2", "3"], "east.json")
    assert reviewer_client.put("/compartment-files/east.json", content=b"{").status_code == 422
    assert list_ids_and_names() == [(2, "2"), (3, "1"), (4, "3")]
    assert reviewer_client.delete("/compartment-files/east.json").status_code == 204
    assert reviewer_client.get("/compartment-files").json()["items"] == [
        {"file_name": "west.json", "compartments": 1}
    ]


def test_put_compartment_file_rejects_oversized_file(reviewer_client, monkeypatch):
    monkeypatch.setattr("wiltwatch_app.api.compartments.MAX_FILE_BYTES", 100)
    assert put_compartment_file(reviewer_client).status_code == 413


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("columns", "expected_outcome", "expected_counts"),
    [
        ({"status": "confirmed", "ground_check": "other_cause"}, "nothing_detected", {"other_cause": 1}),
        ({"status": "rejected", "felled": True}, "nothing_detected", {"felled": 1}),
        ({"status": "confirmed", "follow_up": "gone"}, "affected", {"confirmed": 1, "gone": 1}),
        ({"status": "confirmed", "follow_up": "standing"}, "affected", {"confirmed": 1, "to_fell": 1}),
    ],
)
def test_compartment_report_counts_field_records(
    survey, row_factory, reviewer_client, columns, expected_outcome, expected_counts
):
    row_factory.create_tree(row_factory.create_image(survey), lon=120.055, lat=36.005, **columns)
    report = reviewer_client.get(f"/surveys/{survey.id}/compartments").json()["items"][5]
    names = ("confirmed", "felled", "gone", "other_cause", "undecided", "to_fell")
    assert report["outcome"] == expected_outcome
    assert {name: report[name] for name in names if report[name]} == expected_counts

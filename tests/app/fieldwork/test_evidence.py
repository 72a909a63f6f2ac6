import hashlib

import pytest

from wiltwatch_app.backups.backup import create_backup
from wiltwatch_app.storage import build_original_path

METRES_PER_DEGREE_OF_LATITUDE = 110_960


def post_photo(client, record_id, content):
    return client.post(f"/field-records/{record_id}/photos", content=content)


@pytest.mark.both_databases
def test_field_record_stores_evidence_once(scenario):
    scenario.create_order([0])
    evidence = {
        "id": "a",
        "observed_at": "2026-05-01T00:30:00Z",
        "lon": scenario.trees[0]["lon"],
        "lat": scenario.trees[0]["lat"],
        "accuracy_m": 4.5,
        "dbh_cm": 23.1,
        "stump_height_cm": 0,
        "treatment": "chipped",
        "sample_id": "=S-012",
        "lab_result": "positive",
    }
    assert [scenario.post_record(0, **evidence).status_code for _ in range(2)] == [201, 201]
    assert scenario.post_record(0, **evidence | {"dbh_cm": 24}).status_code == 409
    [record] = scenario.list_records(0)
    assert record == record | evidence | {"crew": "Crew A", "flags": [], "distance_m": 0}


def test_field_record_rejects_invalid_evidence(scenario):
    invalid_fields = [
        {"lon": 120},
        {"lon": 36, "lat": 120},
        {"dbh_cm": 0},
        {"dbh_cm": "nan"},
        {"stump_height_cm": -1},
        {"sample_id": "x" * 101},
        {"observed_at": "2999-01-01T00:00:00Z"},
        {"observed_at": "0001-01-01T00:00:00+08:00"},
    ]
    for fields in invalid_fields:
        assert scenario.post_record(0, client=scenario.office, **fields).status_code == 422, fields


def test_record_far_from_its_tree_is_flagged(scenario):
    scenario.create_order(range(4))
    for cell, (north_m, accuracy_m) in enumerate([(25, None), (50, 25), (50, 5), (500, 9999)]):
        tree = scenario.trees[cell]
        lat = tree["lat"] + north_m / METRES_PER_DEGREE_OF_LATITUDE
        scenario.post_record(cell, lon=tree["lon"], lat=lat, accuracy_m=accuracy_m).raise_for_status()
    flagged_records = scenario.list_items(f"{scenario.url}/flagged-records")
    assert [
        (record["tree_number"], round(record["distance_m"]), record["flags"]) for record in flagged_records
    ] == [
        (3, 50, ["far_from_tree"]),
        (4, 500, ["far_from_tree"]),
    ]


@pytest.mark.both_databases
def test_photo_on_two_active_records_is_flagged_despite_other_metadata(scenario, make_photo):
    scenario.create_order(range(3))
    for cell, photo in enumerate([make_photo(10), make_photo(10, comment="edited"), make_photo(200)]):
        scenario.post_record(cell, id=f"r{cell}")
        assert [post_photo(scenario.crew, f"r{cell}", photo).status_code for _ in range(2)] == [201, 201]
    records = [scenario.list_records(cell)[0] for cell in range(3)]
    assert [(len(record["photos"]), record["flags"]) for record in records] == [(1, ["photo_reused"])] * 2 + [
        (1, [])
    ]
    scenario.post_record(1, "cleared", withdraws="r1")
    assert scenario.list_items(f"{scenario.url}/flagged-records") == []


def test_post_photo_enforces_format_size_and_count(scenario, make_photo):
    scenario.post_record(0, client=scenario.office, id="a")
    unreadable_photos = [
        b"",
        b"<svg/>",
        make_photo(1, "GIF"),
        make_photo(1, size=(900, 900))[:-2000],
        make_photo(1, "PNG", (8100, 8000)),
    ]
    for content in unreadable_photos:
        assert post_photo(scenario.office, "a", content).json()["code"] == "photo_unreadable"
    assert post_photo(scenario.office, "a", make_photo(1).ljust(10_000_001, b"\0")).status_code == 413
    assert post_photo(scenario.office, "a", make_photo(1).ljust(10_000_000, b"\0")).status_code == 201
    statuses = [post_photo(scenario.office, "a", make_photo(shade, "PNG")).status_code for shade in range(10)]
    assert statuses == [201] * 9 + [409]


def test_photos_are_served_only_to_callers_who_may_see_the_tree(scenario, make_photo, station_client):
    url, content = scenario.create_order([0]), make_photo(10, "WEBP")
    scenario.post_record(0, id="a")
    scenario.crew.post(f"{url}/tree-reports", json={"id": "b", "lon": 120, "lat": 36})
    photo_urls = []
    for upload_url in ("/field-records/a/photos", "/tree-reports/b/photos"):
        assert scenario.other_crew.post(upload_url, content=content).status_code == 404
        photo_urls.append(f"/photos/{scenario.crew.post(upload_url, content=content).json()['id']}")
        clients = (scenario.crew, scenario.office, scenario.other_crew, station_client)
        responses = [client.get(photo_urls[-1]) for client in clients]
        assert [response.status_code for response in responses] == [200, 200, 404, 403]
        assert (responses[0].content, responses[0].headers["content-type"]) == (content, "image/webp")
    scenario.office.patch(url, json={"closed": True})
    assert [scenario.crew.get(photo_url).status_code for photo_url in photo_urls] == [404, 404]


@pytest.mark.parametrize("deleted_resource", ["/jobs/1", "/surveys/1"])
def test_photos_are_backed_up_and_deleted_with_their_trees(
    scenario, make_photo, context, admin_client, tmp_path, deleted_resource
):
    url, contents = scenario.create_order([0]), [make_photo(10), make_photo(200)]
    scenario.post_record(0, id="a")
    scenario.crew.post(f"{url}/tree-reports", json={"id": "b", "lon": 120, "lat": 36})
    post_photo(scenario.crew, "a", contents[0])
    scenario.crew.post("/tree-reports/b/photos", content=contents[1])
    sha256s = [hashlib.sha256(content).hexdigest() for content in contents]

    assert create_backup(context, tmp_path / "backup").error_messages == []
    assert [build_original_path(tmp_path / "backup", sha256).read_bytes() for sha256 in sha256s] == contents
    admin_client.delete(f"{deleted_resource}?discard_verdicts=true").raise_for_status()
    assert list(context.storage.originals_directory.glob("*/*")) == []


def test_photo_survives_deletion_of_a_job_with_the_same_file(scenario, make_photo, admin_client):
    job = admin_client.post("/jobs", files={"files": ("a.jpg", make_photo(10))}, data={"survey": "T"}).json()
    scenario.post_record(0, client=scenario.office, id="a")
    photo = post_photo(scenario.office, "a", make_photo(10)).json()
    admin_client.delete(f"/jobs/{job['id']}").raise_for_status()
    assert scenario.office.get(f"/photos/{photo['id']}").content == make_photo(10)

import hashlib

import pytest

from testing.deployment import fetch_all_items, submit_job
from testing.traffic import write_flight
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.verdicts import Decision, Verdict

pytestmark = pytest.mark.both_databases


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_flight(tmp_path_factory.mktemp("flight") / "photos", 2, seed=1)


def create_tree_with_verdict(rows, image_id):
    image = rows.db.get(Image, image_id)
    rows.create_run(image)
    tree = rows.create_tree(image, status="confirmed")
    author = rows.create_account()
    rows.insert_row(
        Verdict(
            client_id="v",
            tree_id=tree.id,
            image_id=image_id,
            account_id=author.id,
            decision=Decision.CONFIRMED,
        )
    )
    return tree


def is_original_stored(context, name):
    return context.storage.get_original_path(hashlib.sha256(name.encode()).hexdigest()).exists()


def test_delete_job_retains_files_shared_with_other_jobs(
    context, post_job, admin_client, run_tasks, stub_handlers
):
    deleted_job = post_job("own.jpg", "shared.jpg", "elsewhere.jpg", survey="North")
    other_job = post_job("shared.jpg", survey="North")
    post_job("elsewhere.jpg", survey="South")
    derived_directory = context.storage.get_derived_directory(deleted_job["images"][0]["id"])
    derived_directory.mkdir()
    assert admin_client.delete(f"/jobs/{deleted_job['id']}").status_code == 204
    run_tasks(stub_handlers)
    assert admin_client.get(f"/jobs/{other_job['id']}").json()["status"] == "done"
    assert [is_original_stored(context, name) for name in ("own.jpg", "shared.jpg", "elsewhere.jpg")] == [
        False,
        True,
        True,
    ]
    assert not derived_directory.exists()


@pytest.mark.parametrize("kind", ["jobs", "surveys"])
def test_delete_with_verdicts_requires_discard_verdicts(context, post_job, admin_client, row_factory, kind):
    job = post_job("a.jpg")
    create_tree_with_verdict(row_factory, job["images"][0]["id"])
    assert "verdicts on 1 of" in admin_client.delete(f"/{kind}/1").json()["detail"]
    assert is_original_stored(context, "a.jpg")
    assert admin_client.delete(f"/{kind}/1?discard_verdicts=true").status_code == 204
    assert (is_original_stored(context, "a.jpg"), fetch_all_items(admin_client, "/surveys")) == (False, [])


@pytest.mark.parametrize(
    ("path", "body", "expected_phrase"),
    [
        ("/images/1/checked-areas", {"box": [0, 0, 50, 50]}, "checked areas (1)"),
        ("/trees/1/corrections", {"image_id": 1, "box": [90, 90, 150, 150]}, "corrected crowns (1)"),
        ("/trees/1/field-records", {"finding": "other_cause"}, "field records on 1 of its trees"),
    ],
)
def test_delete_and_move_return_409_for_review_work_without_verdict(
    post_job, admin_client, row_factory, path, body, expected_phrase
):
    post_job("a.jpg", survey="North")
    post_job("a.jpg", survey="South")
    image = row_factory.db.get(Image, 1)
    image.width, image.height = 600, 400
    row_factory.create_run(image)
    row_factory.create_tree(image, status="confirmed")
    admin_client.post(path, json=body).raise_for_status()
    responses = [
        admin_client.delete("/jobs/1"),
        admin_client.delete("/surveys/1"),
        admin_client.post("/jobs/1/move", json={"survey": "South"}),
    ]
    assert [response.status_code for response in responses] == [409] * 3
    assert all(expected_phrase in response.json()["detail"] for response in responses)
    assert admin_client.delete("/jobs/2").status_code == 204
    assert admin_client.delete("/jobs/1?discard_verdicts=true").status_code == 204


def test_delete_returns_409_for_verdict_with_null_image_id(post_job, admin_client, row_factory):
    create_tree_with_verdict(row_factory, post_job("a.jpg")["images"][0]["id"])
    row_factory.db.get(Verdict, 1).image_id = None
    row_factory.db.commit()
    assert admin_client.delete("/jobs/1").status_code == admin_client.delete("/surveys/1").status_code == 409


def test_move_job_transfers_verdicts_and_pending_tasks(
    post_job, admin_client, row_factory, run_tasks, stub_handlers
):
    source_job = post_job("shared.jpg", survey="North")
    job = post_job("judged.jpg", "shared.jpg", "double.jpg", "waiting.jpg", survey="North")
    target_job = post_job("double.jpg", survey="South")
    tree = create_tree_with_verdict(row_factory, job["images"][0]["id"])

    moved_job = admin_client.post(f"/jobs/{job['id']}/move", json={"survey": "South"}).json()
    run_tasks(stub_handlers)
    assert moved_job["survey_id"] == target_job["survey_id"]
    assert moved_job["images"][1]["id"] != source_job["images"][0]["id"]
    assert moved_job["images"][2]["id"] == target_job["images"][0]["id"]
    assert [(item["status"], item["progress"]) for item in fetch_all_items(admin_client, "/jobs")] == [
        ("done", 1)
    ] * 3
    assert {image["status"] for image in admin_client.get(f"/jobs/{job['id']}").json()["images"]} == {"done"}
    trees = fetch_all_items(admin_client, f"/surveys/{target_job['survey_id']}/trees")
    assert [(item["id"], item["status"]) for item in trees] == [(tree.id, "confirmed")]


def test_move_job_returns_409_when_duplicate_image_has_verdicts(post_job, admin_client, row_factory):
    job = post_job("a.jpg", survey="North")
    post_job("a.jpg", survey="South")
    create_tree_with_verdict(row_factory, job["images"][0]["id"])
    assert admin_client.post(f"/jobs/{job['id']}/move", json={"survey": "South"}).status_code == 409


def test_delete_job_with_position_list_restores_previous_positions(admin_client, photos, run_tasks):
    def process_and_get_longitude():
        run_tasks()
        return admin_client.get("/images/1/locate", params={"x": 192, "y": 192}).json()["lon"]

    submit_job(admin_client, photos)
    expected_longitude = process_and_get_longitude()
    override_job = submit_job(
        admin_client, [photos[0], ("wrong.csv", f"name,lon,lat\n{photos[0].name},100.5,30.5\n".encode())]
    )
    assert process_and_get_longitude() == pytest.approx(100.5)
    admin_client.delete(f"/jobs/{override_job['id']}")
    assert process_and_get_longitude() == expected_longitude

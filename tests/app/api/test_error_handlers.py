import pytest
from sqlalchemy import text

from wiltwatch_app.api.error_handlers import get_http_status
from wiltwatch_app.db.images import Image
from wiltwatch_app.tiles.derived_files import NotReadyError
from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.messages import Message, join_messages


def test_get_http_status_covers_subclasses_and_model_errors():
    statuses = [get_http_status(error_type("")) for error_type in (NotReadyError, ModelError, LimitError)]
    assert statuses == [409, 422, 413]


def test_problem_details_have_code_and_fields(station_client):
    problem = station_client.get("/jobs/7").json()
    assert problem["detail"] == "There is no job 7."
    assert (problem["code"], problem["fields"]) == ("not_found", {"resource": "job", "resource_id": 7})


def test_validation_problem_lists_each_cause(admin_client):
    problem = admin_client.put("/webhook", json={}).json()
    assert (problem["code"], problem["detail"]) == ("invalid_request", "body.url: Field required")
    cause = {"location": "body.url", "code": "missing", "fields": {}, "text": "Field required"}
    assert problem["fields"] == {"causes": [cause]}


@pytest.mark.both_databases
def test_job_report_has_stored_codes_and_plain_text_of_released_version(db, station_client):
    job = station_client.post("/jobs", files={"files": ("a.jpg", b"")}).json()
    size_cm, image = 8, db.get_one(Image, job["images"][0]["id"])
    image.note = join_messages([Message("first", t"{size_cm} cm."), Message("second", t"Second.")])
    db.execute(text("UPDATE images SET error = '{a}.jpg is empty.'"))
    db.commit()
    [report] = station_client.get(f"/jobs/{job['id']}").json()["images"]
    assert (report["error"], report["note"]) == ("{a}.jpg is empty.", "8 cm. Second.")
    assert report["error_info"] == {"code": None, "fields": {}, "text": "{a}.jpg is empty."}
    assert report["notes"] == [
        {"code": "first", "fields": {"size_cm": 8}, "text": "8 cm."},
        {"code": "second", "fields": {}, "text": "Second."},
    ]

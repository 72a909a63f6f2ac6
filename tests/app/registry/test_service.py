import io
import pickle
import zipfile

import pytest
from fastapi.testclient import TestClient

from testing.deployment import fetch_all_items, submit_job
from tests.label_datasets import make_zip
from tests.model_archives import make_model_files, make_model_zip
from tests.split_locations import find_corner_in_splits, make_png_in_split
from tests.synthetic_images import RED, make_test_image
from wiltwatch.factory import create_app
from wiltwatch_app.backups import snapshots
from wiltwatch_app.backups.backup import create_backup
from wiltwatch_app.backups.restore import restore_backup
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_app.registry import files as files_module
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner

GREY = (150, 150, 150)
A, B, C, D, E = ((40 + 100 * n, 100, 80 + 100 * n, 140) for n in range(5))


def get_detection_model_versions(office, job_id):
    return {
        detection["model_version"] for detection in fetch_all_items(office.api, f"/jobs/{job_id}/detections")
    }


def read_zip_files(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.mark.both_databases
def test_activation_applies_to_next_image_and_rollback_undoes_one_activation(harness):
    first_version, second_version = harness.add_model(GREY), harness.add_model(RED, GREY)
    for version in (first_version, second_version, second_version, harness.starter_version):
        harness.post_json(f"/models/{version}/activate")
    for index, (current_version, expected) in enumerate(
        [
            (harness.starter_version, second_version),
            (second_version, first_version),
            (first_version, harness.starter_version),
        ]
    ):
        assert harness.get_json("/models")["previous"] == expected
        harness.post_json(f"/models/{current_version}/rollback")
        assert harness.api.post(f"/models/{current_version}/rollback").status_code == 409
        image = harness.submit_image({A: RED, B: GREY}, "train", f"Survey {index}")
        assert get_detection_model_versions(harness, image["job_id"]) == {expected}
    assert (
        "No model was active before" in harness.api.post(f"/models/{harness.starter_version}/rollback").text
    )


def test_started_run_finishes_with_its_original_model(harness, context):
    old_version = harness.add_model(RED)
    harness.post_json(f"/models/{old_version}/activate")
    job = submit_job(harness.api, [("a.png", make_png_in_split(make_test_image(), "train"))])
    Runner(context, HANDLERS).run_next_task()
    harness.post_json(f"/models/{harness.add_model(GREY)}/activate")
    assert "still in use" in harness.api.delete(f"/models/{old_version}").text
    harness.run_tasks()
    assert harness.api.delete(f"/models/{old_version}").status_code == 204
    assert get_detection_model_versions(harness, job["id"]) == {old_version}
    assert (
        harness.get_json("/models")["previous"],
        context.storage.get_model_directory(old_version).exists(),
    ) == (harness.starter_version, False)


@pytest.mark.both_databases
def test_rerun_keeps_numbers_and_verdicts_and_queues_only_outdated_images(harness):
    roof_color = (220, 30, 30)
    harness.colors_by_version[harness.starter_version] = [RED, roof_color]
    east, north = find_corner_in_splits("train")
    patches = {A: RED, B: roof_color, C: roof_color, D: GREY, E: GREY}
    # A second image of the same area, so that linking runs too.
    image, _ = (harness.submit_image(patches, (east, north), size=(600, height)) for height in (400, 300))
    harness.add_verdicts(image, "confirmed", A)
    harness.add_verdicts(image, "rejected", B)
    harness.post_json(f"/images/{image['id']}/trees", box=D)
    harness.run_tasks()
    url = f"/surveys/{image['survey_id']}"

    def get_statuses():
        return {tree["number"]: tree["status"] for tree in fetch_all_items(harness.api, f"{url}/trees")}

    decided_statuses = {1: "confirmed", 2: "rejected", 4: "confirmed"}
    assert get_statuses() == decided_statuses | {3: "suspected"}
    harness.post_json(f"/models/{(version := harness.add_model(RED, GREY))}/activate")
    assert [survey["images"] for survey in harness.get_json("/outdated-surveys")["items"]] == [2]
    assert [harness.post_json(f"{url}/rerun")["images"] for _ in range(2)] == [2, 0]
    harness.run_tasks()
    assert get_statuses() == decided_statuses | {5: "suspected"}
    assert (
        get_detection_model_versions(harness, image["job_id"]),
        harness.get_json("/outdated-surveys")["items"],
    ) == (
        {version},
        [],
    )

    harness.post_json(f"/models/{version}/rollback")
    harness.post_json(f"{url}/rerun")
    harness.run_tasks()
    assert get_statuses() == decided_statuses | {6: "suspected"}


def test_add_model_extracts_only_model_files_and_executes_no_code(admin_client, context, tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    files = make_model_files()
    extra_files = {"weights.pt": pickle.dumps(Writes()), "numpy.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    macos_metadata = {"../__MACOSX/my-model/._model.json": b"\0"}
    training = (
        admin_client.post("/models", content=make_model_zip(files | extra_files | macos_metadata))
        .raise_for_status()
        .json()
    )
    assert (training["status"], training["minutes"]) == ("queued", None)
    assert read_zip_files(admin_client.get(f"/models/{training['model_version']}/files").content) == files
    assert admin_client.get("/models").json()["active"] == training["base_version"]
    assert not (tmp_path / "ran").exists()
    assert "already here" in admin_client.post("/models", content=make_model_zip(files, path_prefix="")).text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.json": None}, "holds no model.json"),
        ({"segmenter.onnx": None}, "holds no segmenter.onnx"),
        ({"other/model.json": b"{}"}, "several models"),
        ({"model.json": b"{}"}, "model.json is not a model card"),
        ({"weights.safetensors": pickle.dumps({})}, "weights.safetensors is damaged"),
        (dict.fromkeys(["detector.onnx", "detector.int8.onnx"], b"no graph"), ".onnx cannot be loaded"),
    ],
)
def test_add_model_rejects_invalid_archive_and_stores_nothing(admin_client, context, changes, cause):
    files = {name: content for name, content in (make_model_files() | changes).items() if content}
    response = admin_client.post("/models", content=make_model_zip(files))
    assert (response.status_code, cause in response.text) == (422, True), response.text
    assert str(context.settings.data_dir) not in response.text
    assert (
        len(admin_client.get("/models").json()["items"]),
        list(context.storage.incoming_directory.iterdir()),
    ) == (1, [])


def test_add_model_rejects_truncated_or_oversized_zip(admin_client, monkeypatch):
    assert (
        "not a whole zip"
        in admin_client.post("/models", content=make_model_zip(make_model_files())[:5000]).text
    )
    monkeypatch.setattr(files_module, "MAX_CARD_BYTES", 100)
    assert admin_client.post("/models", content=make_model_zip(make_model_files())).status_code == 413


def test_activate_rejects_model_with_missing_file(harness, context):
    version = harness.add_model(RED)
    (context.storage.get_model_directory(version) / "detector.onnx").unlink()
    assert "is missing detector.onnx" in harness.api.post(f"/models/{version}/activate").text
    assert harness.get_json("/models")["active"] == harness.starter_version


def test_backup_includes_models_and_active_version(harness, context, tmp_path, monkeypatch):
    active, damaged, deleted = (harness.add_model(RED) for _ in range(3))
    harness.post_json(f"/models/{active}/activate")
    (context.storage.get_model_directory(damaged) / "weights.safetensors").write_bytes(b"rot")
    original_take_snapshot = snapshots.create_snapshot
    monkeypatch.setattr(
        snapshots,
        "create_snapshot",
        lambda *args: (original_take_snapshot(*args), harness.api.delete(f"/models/{deleted}")),
    )
    (error_message,) = create_backup(context, tmp_path / "backup").error_messages
    assert error_message.startswith(f"weights.safetensors of model {damaged}") and "damaged" in error_message

    migrate_database((target := AppContext(Settings(data_dir=tmp_path / "new", database_url=None))).database)
    restore_backup(target, tmp_path / "backup")
    with TestClient(create_app(target), headers=harness.api.headers) as restored_client:
        assert restored_client.get("/models").json() == harness.get_json("/models")
        assert read_zip_files(restored_client.get(f"/models/{active}/files").content) == make_model_files(1)


def test_add_model_again_repairs_damaged_files(admin_client, context, monkeypatch):
    monkeypatch.setattr(files_module, "run_smoke_test", lambda model_directory: None)
    files = make_model_files()
    training = admin_client.post("/models", content=make_model_zip(files)).json()
    admin_client.post(f"/trainings/{training['id']}/cancel").raise_for_status()
    model_directory = context.storage.get_model_directory(training["model_version"])
    (model_directory / "detector.onnx").write_bytes(b"truncated")
    (model_directory / "model.json").unlink()
    assert admin_client.post("/models", content=make_model_zip(files)).status_code == 201
    assert {path.name: path.read_bytes() for path in model_directory.iterdir()} == files


def test_add_model_rejects_unbounded_compression(admin_client):
    response = admin_client.post("/models", content=make_zip({"model.json": "{}"}, zipfile.ZIP_BZIP2))
    assert (response.status_code, "unusual compression" in response.text) == (422, True)

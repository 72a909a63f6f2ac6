"""An upgrade replaces the built-in model while work that names the old version is stored or queued."""

import pytest

from testing.deployment import fetch_all_items, submit_job
from tests.label_datasets import make_test_png
from tests.model_archives import make_model_files, make_model_zip, write_model
from tests.synthetic_images import RED
from wiltwatch_app.training import readiness
from wiltwatch_models.core.model_card import read_card
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner


@pytest.fixture
def upgrade_built_in_model(harness, tmp_path, monkeypatch):
    def replace_model():
        model_directory = write_model(tmp_path / "next-starter", make_model_files(xor_mask=200))
        monkeypatch.setattr("wiltwatch_app.registry.service.STARTER_DIRECTORY", model_directory)
        harness.colors_by_version[version := read_card(model_directory).version] = [RED]
        return version

    return replace_model


def test_run_started_with_old_built_in_model_restarts_with_new_one(
    harness, upgrade_built_in_model, list_tasks
):
    job = submit_job(harness.api, [("a.png", make_test_png([(100, 100, 140, 140)]))], gsd=0.08)
    Runner(harness.context, HANDLERS).run_next_task()
    assert [task.kind for task in list_tasks() if task.status == "queued"] == ["detect"]
    version = upgrade_built_in_model()
    harness.run_tasks()
    assert harness.get_json(f"/jobs/{job['id']}")["status"] == "done"
    assert [
        item["model_version"] for item in fetch_all_items(harness.api, f"/jobs/{job['id']}/detections")
    ] == [version]


def test_queued_comparison_and_rollback_use_new_built_in_model(harness, upgrade_built_in_model):
    added_version = harness.add_model(RED)
    harness.post_json(f"/models/{added_version}/comparison")
    harness.post_json(f"/models/{added_version}/activate")
    version = upgrade_built_in_model()
    training = harness.run_next_training()
    assert (training["status"], training["base_version"]) == ("done", version)
    models = harness.post_json(f"/models/{added_version}/rollback")
    assert (models["active"], [model["version"] for model in models["items"]]) == (
        version,
        [added_version, version],
    )


def test_queued_training_starts_from_new_built_in_model_and_learns_reviewed_stages(
    harness, upgrade_built_in_model, monkeypatch
):
    monkeypatch.setattr(readiness, "check_readiness", lambda assessment: None)
    tree, _ = harness.get_trees_by_box(harness.add_confirmed_trees(2)).values()
    harness.post_json(f"/trees/{tree['id']}/verdicts", decision="confirmed", stage="grey")
    harness.post_json("/trainings")
    version = upgrade_built_in_model()
    training = harness.run_next_training()
    assert (training["status"], training["base_version"]) == ("done", version)
    [example] = harness.training_datasets[0]["train"]
    assert [item.stage for item in example.objects] == ["grey", None]


@pytest.mark.parametrize("model_format", [1, 2])
def test_add_model_accepts_both_formats(admin_client, model_format):
    files = make_model_files(format=model_format)
    version = (
        admin_client.post("/models", content=make_model_zip(files)).raise_for_status().json()["model_version"]
    )
    assert admin_client.post(f"/models/{version}/activate").json()["active"] == version

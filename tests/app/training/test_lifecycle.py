from datetime import timedelta

import pytest
from sqlalchemy import update

from tests.split_locations import find_corner_in_splits
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.models import Training
from wiltwatch_app.tasks import monitor
from wiltwatch_app.training import dataset as training_dataset
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_models.core.errors import ModelError
from wiltwatch_worker import training_process


def count_diseased_crowns(examples):
    return sum(item.label == "diseased" for example in examples for item in example.objects)


def update_all_rows(context, table, **values):
    with context.database.open_transaction() as db:
        db.execute(update(table).values(**values))


def test_retrain_reports_missing_tree_count_and_ignores_sample_survey(harness, context):
    harness.add_confirmed_trees(12, survey="Sample")
    update_all_rows(context, Survey, sample=True)
    harness.add_confirmed_trees(7)
    harness.add_confirmed_trees(5, "test")
    response = harness.api.post("/trainings")
    assert response.status_code == 409
    assert response.json()["detail"].startswith(
        "Confirm 3 more trees: retraining needs 10, and has 7. Another 5"
    )

    harness.add_confirmed_trees(3, survey="South")
    harness.add_confirmed_trees(2, "val")
    harness.retrain_model()
    assert {split: count_diseased_crowns(tiles) for split, tiles in harness.training_datasets[0].items()} == {
        "train": 10,
        "val": 2,
    }


def test_training_tiles_exclude_test_split_of_mosaic(harness):
    harness.add_confirmed_trees(10)
    color = (1, 2, 250)
    # The split boundary is within 2 m of the middle column. All pixels on the test side are blue.
    mosaic = harness.submit_image(
        {(520, 0, 1000, 400): color}, find_corner_in_splits("train", "test"), size=(1000, 400)
    )
    harness.post_json(f"/images/{mosaic['id']}/trees", box=[440, 200, 470, 230])
    harness.post_json(f"/images/{mosaic['id']}/trees", box=[100, 200, 130, 230])
    harness.add_checked_area(mosaic)
    harness.retrain_model()
    tiles = harness.training_datasets[0]["train"]
    assert count_diseased_crowns(tiles) > 10
    assert max(tile.pixels[..., 2].max() for tile in tiles) < 150


def test_labeled_tiles_take_priority_at_area_limit(harness, monkeypatch):
    for width in (601, 602, 603):
        harness.add_checked_area(harness.submit_image({}, "train", size=(width, 400)))
    harness.add_confirmed_trees(10)
    monkeypatch.setitem(training_dataset.MAX_AREA_HA, "train", 0.2)
    harness.retrain_model()
    assert (
        len(harness.training_datasets[0]["train"]),
        count_diseased_crowns(harness.training_datasets[0]["train"]),
    ) == (2, 10)


def test_retrain_requires_worker_with_torch_and_reports_install_command(harness, context, monkeypatch):
    harness.add_confirmed_trees(10)
    with monkeypatch.context() as without_torch, context.database.open_transaction() as db:
        without_torch.setattr(monitor, "can_train", lambda: False)
        monitor.record_heartbeat(db, "laptop:1")
    assert "pip install -e '.[torch]'" in harness.api.post("/trainings").json()["detail"]

    with monkeypatch.context() as with_torch, context.database.open_transaction() as db:
        with_torch.setattr(monitor, "can_train", lambda: True)
        monitor.record_heartbeat(db, "server:1")
    harness.post_json("/trainings")
    assert trainings.claim_training(context, has_torch=False) is None
    assert trainings.claim_training(context, has_torch=True).id == 1


@pytest.mark.both_databases
def test_cancelled_training_saves_no_model_and_resumes_with_same_dataset(harness, context, monkeypatch):
    harness.add_confirmed_trees(10)
    harness.post_json("/trainings", minutes=2)
    assert "Training 1 is under way" in harness.api.post("/trainings").json()["detail"]

    def cancel_during_training(data, base, output, minutes, report_progress):
        report_progress(0.25)
        assert (
            harness.post_json("/trainings/1/cancel").items()
            >= {"phase": "learning", "progress": 0.25}.items()
        )
        report_progress(1)

    with monkeypatch.context() as patch, pytest.raises(trainings.LeaseLostError):
        patch.setattr(training_process, "REPORT_EVERY_S", 0)
        patch.setattr(training_process, "train_model", cancel_during_training)
        harness.run_next_training()
    assert (harness.get_json("/trainings/1")["status"], len(harness.get_json("/models")["items"])) == (
        "cancelled",
        1,
    )

    harness.add_confirmed_trees(4)
    harness.post_json("/trainings/1/resume")
    finished_training = harness.run_next_training()
    assert (finished_training["status"], count_diseased_crowns(harness.training_datasets[0]["train"])) == (
        "done",
        10,
    )
    assert list(context.storage.trainings_directory.iterdir()) == []
    models = harness.get_json("/models")
    assert (models["items"][0]["version"], models["active"]) == (
        finished_training["model_version"],
        harness.starter_version,
    )
    assert [harness.api.post(f"/trainings/1/{action}").status_code for action in ("cancel", "resume")] == [
        409,
        409,
    ]


@pytest.mark.both_databases
def test_claim_training_reclaims_expired_lease_until_max_attempts(harness, context):
    harness.add_confirmed_trees(10)
    harness.post_json("/trainings")
    first_claim = trainings.claim_training(context, has_torch=True)
    assert trainings.claim_training(context, has_torch=True) is None
    for attempt in range(2, context.settings.max_attempts + 2):
        update_all_rows(context, Training, lease_until=get_utc_now() - timedelta(seconds=1))
        claimed_training = trainings.claim_training(context, has_torch=True)
        assert claimed_training is None or claimed_training.attempts == attempt
    with pytest.raises(trainings.LeaseLostError):
        trainings.renew_lease(context, first_claim)
    assert (
        harness.get_json("/trainings/1").items()
        >= {"status": "failed", "error": trainings.PROCESS_EXITED_MESSAGE}.items()
    )


def test_failed_training_reports_model_error(harness, monkeypatch):
    def raise_model_error(*_):
        raise ModelError("The weights do not fit.")

    harness.add_confirmed_trees(10)
    monkeypatch.setattr(training_process, "train_model", raise_model_error)
    harness.post_json("/trainings")
    assert (
        harness.run_next_training().items()
        >= {"status": "failed", "error": "The weights do not fit."}.items()
    )

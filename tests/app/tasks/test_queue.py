import errno
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import text, update

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.tasks import lease_state, leases
from wiltwatch_app.tasks.queue import Handler, Priority, enqueue_task

pytestmark = pytest.mark.both_databases


def update_all_rows(context, table, **columns):
    with context.database.open_transaction() as db:
        db.execute(update(table).values(**columns))


def enqueue_survey_task(context, kind, job, **options):
    with context.database.open_transaction() as db:
        enqueue_task(db, kind, survey_id=job["survey_id"], **options)


def claim_all_tasks(context):
    return [task for [task] in iter(lambda: leases.claim_tasks(context, {}, "test"), [])]


def expire_leases(context):
    update_all_rows(context, Task, lease_until=get_utc_now() - timedelta(seconds=1))
    leases.recover_lost_tasks(context, {})
    update_all_rows(context, Task, due_at=get_utc_now())


def test_claim_tasks_orders_by_priority_and_round_robin_across_jobs(context, post_job):
    large_job = post_job(*(f"{index}.jpg" for index in range(5)))
    enqueue_survey_task(context, "pyramid", large_job, priority=Priority.BACKGROUND)
    leases.claim_tasks(context, {}, "test")
    small_job = post_job("x.jpg", "y.jpg")
    enqueue_survey_task(context, "link", large_job, priority=Priority.URGENT)
    order = [task.job_id or task.kind for task in claim_all_tasks(context)]
    assert order == [
        "link",
        small_job["id"],
        large_job["id"],
        small_job["id"],
        *[large_job["id"]] * 3,
        "pyramid",
    ]


def test_concurrent_workers_claim_each_task_once(context, post_job):
    post_job(*(f"{index}.jpg" for index in range(30)))
    with ThreadPoolExecutor(4) as pool:
        claimed_ids = [task.id for tasks in pool.map(claim_all_tasks, [context] * 4) for task in tasks]
    assert sorted(claimed_ids) == list(range(1, 31))


def test_concurrent_completion_of_last_tasks_finalizes_job(context, post_job, station_client, stub_handlers):
    job = post_job(*(f"{index}.jpg" for index in range(4)))
    with ThreadPoolExecutor(4) as pool:
        run_handler = stub_handlers["inspect"].run
        assert all(
            pool.map(
                lambda task: leases.complete_tasks(context, [task], run_handler(context, task)),
                claim_all_tasks(context),
            )
        )
    assert station_client.get(f"/jobs/{job['id']}").json()["status"] == "done"


def test_complete_tasks_skips_save_after_lease_is_lost(context, post_job):
    post_job("a.jpg")
    save_calls = []
    [stale_task] = leases.claim_tasks(context, {}, "paused")
    leases.recover_lost_tasks(context, {})
    assert claim_all_tasks(context) == []
    expire_leases(context)
    [reclaimed_task] = leases.claim_tasks(context, {}, "successor")
    assert not leases.complete_tasks(context, [stale_task], lambda db: save_calls.append("paused"))
    assert leases.complete_tasks(context, [reclaimed_task], lambda db: save_calls.append("successor"))
    assert not leases.complete_tasks(context, [reclaimed_task], lambda db: save_calls.append("twice"))
    assert save_calls == ["successor"]


def test_recover_lost_tasks_skips_renewed_lease(context, post_job):
    post_job("a.jpg")
    [task] = leases.claim_tasks(context, {}, "test")
    update_all_rows(context, Task, lease_until=get_utc_now() - timedelta(seconds=1))
    with context.database.open_transaction() as db:
        lease_state.renew_lease(context, db, [task])
    leases.recover_lost_tasks(context, {})
    assert leases.complete_tasks(context, [task], None)


def test_task_fails_after_max_attempts_of_expired_leases(context, post_job, station_client):
    job = post_job("poison.jpg")
    for _ in range(context.settings.max_attempts):
        assert leases.claim_tasks(context, {}, "doomed")
        expire_leases(context)
    job = station_client.get(f"/jobs/{job['id']}").json()
    assert (job["status"], job["failed_images"], claim_all_tasks(context)) == ("failed", 1, [])
    assert job["images"][0]["error"].startswith(
        "poison.jpg failed at attempt 5, the last. The worker stopped"
    )


def test_invalid_file_fails_in_isolation_and_retry_job_requeues_only_it(
    context, post_job, station_client, run_tasks, stub_handlers, list_tasks
):
    url = f"/jobs/{post_job('a.jpg', 'bad.jpg', 'c.jpg')['id']}"

    def fail_second_image(context, task):
        if task.image_id == 2:
            raise InvalidInputError("bad.jpg is not an image.")
        return stub_handlers["inspect"].run(context, task)

    run_tasks({"inspect": Handler(fail_second_image)})
    job = station_client.get(url).json()
    assert (job["status"], job["progress"], job["failed_images"]) == ("done", 1, 1)
    assert [image["error"] for image in job["images"]] == [None, "bad.jpg is not an image.", None]
    assert station_client.post(f"{url}/retry").json()["status"] == "queued"
    assert [task.image_id for task in list_tasks()] == [2]
    run_tasks(stub_handlers)
    assert station_client.get(url).json()["failed_images"] == 0
    assert (
        station_client.post(f"{url}/retry").status_code
        == station_client.post(f"{url}/cancel").status_code
        == 409
    )


def test_save_error_rolls_back_and_enospc_consumes_no_attempt(context, post_job, run_tasks, list_tasks):
    post_job("a.jpg")
    errors = [OSError(errno.ENOSPC, "full"), ZeroDivisionError()]

    def enqueue_task_and_raise(db):
        enqueue_task(db, "follow-up", survey_id=1)
        db.flush()
        raise errors.pop()

    run_tasks({"inspect": Handler(lambda context, task: enqueue_task_and_raise)})
    assert [(task.kind, task.status, task.attempts) for task in list_tasks()] == [("inspect", "queued", 1)]
    assert errors == []


def test_invalid_sql_fails_task_and_is_not_treated_as_outage(context, post_job, station_client, run_tasks):
    context.settings.max_attempts = 1
    job = post_job("a.jpg")
    run_tasks({"inspect": Handler(lambda context, task: lambda db: db.execute(text("SELECT missing")))})
    assert station_client.get(f"/jobs/{job['id']}").json()["status"] == "failed"


def test_pyramid_task_is_deferred_below_min_free_bytes(context, row_factory, run_tasks, list_tasks):
    image, executed_tasks = row_factory.create_image(), []
    enqueue_survey_task(
        context, "pyramid", {"survey_id": image.survey_id}, image_id=image.id, priority=Priority.BACKGROUND
    )
    context.settings.min_free_bytes = 10**18
    run_tasks({"pyramid": Handler(lambda context, task: executed_tasks.append(task))})
    assert (executed_tasks, [(task.status, task.attempts) for task in list_tasks()]) == ([], [("queued", 0)])


def test_task_key_allows_one_queued_and_one_running_task(context, row_factory):
    job = {"survey_id": row_factory.create_survey().id}
    for _ in range(2):
        enqueue_survey_task(context, "link", job, key="link:1")
    (running_task,) = claim_all_tasks(context)
    enqueue_survey_task(context, "link", job, key="link:1")
    assert claim_all_tasks(context) == []
    leases.complete_tasks(context, [running_task], None)
    assert len(claim_all_tasks(context)) == 1


def test_job_completion_awaits_linking_but_not_other_jobs(
    context, post_job, station_client, stub_handlers, list_tasks
):
    small_job = post_job("a.jpg")
    post_job("mosaic.tif")
    enqueue_survey_task(context, "link", small_job, priority=Priority.URGENT, max_defer_s=600)
    first_task, _mosaic = claim_all_tasks(context)
    update_all_rows(context, Image, linked=False)
    leases.complete_tasks(context, [first_task], stub_handlers["inspect"].run(context, first_task))
    assert station_client.get(f"/jobs/{small_job['id']}").json()["status"] == "running"
    assert list_tasks()[-1].patient_until < get_utc_now() + timedelta(seconds=10)
    update_all_rows(context, Task, patient_until=get_utc_now())
    (link_task,) = claim_all_tasks(context)
    leases.complete_tasks(context, [link_task], lambda db: db.execute(update(Image).values(linked=True)))
    assert station_client.get(f"/jobs/{small_job['id']}").json()["status"] == "done"


def test_job_progress_counts_completed_mosaic_blocks(context, post_job, station_client):
    job = post_job("mosaic.tif")
    for _ in range(3):
        enqueue_survey_task(context, "block", job, job_id=job["id"], image_id=job["images"][0]["id"])
    progress_values = []
    for task in claim_all_tasks(context)[:3]:
        leases.complete_tasks(context, [task], None)
        progress_values.append(station_client.get(f"/jobs/{job['id']}").json()["progress"])
    assert progress_values == [0.25, 0.5, 0.75]


def test_cancel_job_cancels_exclusive_tasks_and_reassigns_shared_ones(
    context, post_job, station_client, run_tasks, stub_handlers
):
    url = f"/jobs/{post_job('own.jpg', 'shared.jpg')['id']}"
    other_job = post_job("shared.jpg")
    [running_task] = leases.claim_tasks(context, {}, "test")
    assert station_client.post(f"{url}/cancel").json()["status"] == "cancelled"
    assert not leases.complete_tasks(context, [running_task], None)
    run_tasks(stub_handlers)
    assert station_client.get(f"/jobs/{other_job['id']}").json()["status"] == "done"
    assert [image["status"] for image in station_client.get(url).json()["images"]] == ["cancelled", "done"]
    station_client.post(f"{url}/retry")
    run_tasks(stub_handlers)
    assert station_client.get(url).json()["status"] == "done"

"""Small images are claimed, processed and saved in bundles."""

from datetime import timedelta

import pytest
from sqlalchemy import event, select, update

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import make_test_image, write_jpeg
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.tasks import lease_state, leases
from wiltwatch_worker.handlers import HANDLERS

pytestmark = [pytest.mark.usefixtures("red_patch_model"), pytest.mark.both_databases]


@pytest.fixture
def tile_factory(tmp_path):
    """A function that writes `count` tiles. Tile n has its crown at x = 16 n."""

    def write_tiles(count):
        boxes = [(16 * n, 16, 16 * n + 32, 48) for n in range(count)]
        return [
            write_jpeg(tmp_path / f"{n}.jpg", make_test_image(256, 64, [box])) for n, box in enumerate(boxes)
        ]

    return write_tiles


def claim_bundle(context):
    return leases.claim_tasks(context, HANDLERS, "test")


def test_bundle_saves_per_image_results_in_few_transactions(context, admin_client, run_tasks, tile_factory):
    # Too far apart to be linked.
    world_files = [
        (f"{n}.jgw", f"0.000001\n0\n0\n-0.000001\n{120 + n / 10}\n36\n".encode()) for n in range(12)
    ]
    job = submit_job(admin_client, [*tile_factory(12), *world_files], crs="EPSG:4326")
    commits = []
    event.listen(context.database.engine, "commit", commits.append)
    run_tasks()
    assert 0 < len(commits) < 12
    detections = fetch_all_items(admin_client, f"/jobs/{job['id']}/detections")
    assert [
        (detection["image_name"], detection["box"][0], round(detection["lon"], 1)) for detection in detections
    ] == [(f"{n}.jpg", 16 * n, 120 + n / 10) for n in range(12)]
    trees = fetch_all_items(admin_client, f"/surveys/{job['survey_id']}/trees")
    assert [tree["id"] for tree in trees] == [detection["tree_id"] for detection in detections]


def test_claim_bundles_only_small_files_of_one_job(context, station_client):
    submit_job(station_client, [("a.jpg", b"a"), ("large.jpg", bytes(2**21)), ("c.jpg", b"c")])
    submit_job(station_client, [("d.jpg", b"d"), ("e.jpg", b"e")])
    bundles = iter(lambda: claim_bundle(context), [])
    assert [[task.image_id for task in bundle] for bundle in bundles] == [[1, 3], [4, 5], [2]]


def test_expired_bundle_is_discarded_and_split_without_consuming_attempts(
    context, station_client, tile_factory
):
    context.settings.max_attempts = 1
    submit_job(station_client, tile_factory(3))
    stalled_bundle = claim_bundle(context)

    def expire_leases(renewed):
        with context.database.open_transaction() as db:
            db.execute(update(Task).values(lease_until=get_utc_now() - timedelta(seconds=1)))
            if renewed:
                lease_state.renew_lease(context, db, stalled_bundle)
        leases.recover_lost_tasks(context, HANDLERS)
        return [[task.attempts for task in bundle] for bundle in iter(lambda: claim_bundle(context), [])]

    assert expire_leases(renewed=True) == []
    assert expire_leases(renewed=False) == [[1], [1], [1]]
    assert not leases.complete_tasks(context, stalled_bundle, lambda db: pytest.fail("saved"))


def test_cancel_job_requeues_bundled_tasks_shared_with_other_jobs(
    context, db, station_client, run_tasks, tile_factory
):
    files = tile_factory(3)
    cancelled_job, successor_job = submit_job(station_client, files), submit_job(station_client, files[1:])
    bundle = claim_bundle(context)
    save = HANDLERS["inspect"].run(context, *bundle)
    station_client.post(f"/jobs/{cancelled_job['id']}/cancel").raise_for_status()
    assert not leases.complete_tasks(context, bundle, save)
    assert db.scalars(select(Task.status).order_by(Task.id)).all() == ["cancelled", "queued", "queued"]
    run_tasks()
    detections = fetch_all_items(station_client, f"/jobs/{successor_job['id']}/detections")
    assert [detection["image_name"] for detection in detections] == ["1.jpg", "2.jpg"]

import pytest

from tests.label_datasets import make_test_png

FIRST, SECOND, THIRD = (make_test_png(size=(size, size)) for size in (64, 65, 66))


@pytest.fixture
def submit_files(admin_client, run_tasks, red_patch_model):
    """A function that processes a job of `files` and returns the survey's (total, done, failed) counts."""

    def submit_png_job(**files):
        parts = [("files", (f"{stem}.png", content)) for stem, content in files.items()]
        job = admin_client.post("/jobs", files=parts, data={"survey": "Ridge"}).json()
        run_tasks()
        counts = admin_client.get(f"/surveys/{job['survey_id']}/summary").json()["images"]
        return counts["total"], counts["done"], counts["failed"]

    return submit_png_job


@pytest.mark.both_databases
def test_summary_drops_failure_once_later_copy_is_done(submit_files):
    assert submit_files(a=FIRST, b=SECOND[:40]) == (2, 1, 1)
    assert submit_files(a=FIRST, b=SECOND) == (2, 2, 0)


def test_summary_keeps_failure_when_other_card_reuses_its_name(submit_files):
    submit_files(a=FIRST, b=FIRST[:40])
    assert submit_files(a=SECOND, b=THIRD) == (4, 3, 1)


def test_summary_keeps_failure_until_every_empty_file_is_replaced(submit_files):
    submit_files(a=b"", b=b"")
    assert submit_files(a=FIRST) == (2, 1, 1)
    assert submit_files(b=SECOND) == (2, 2, 0)

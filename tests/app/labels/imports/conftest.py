import pytest

from testing.deployment import fetch_all_items
from tests.label_datasets import make_zip


@pytest.fixture
def import_labels(reviewer_client):
    """A function that imports a dict of files, or a zip's bytes, and returns the response JSON."""

    def run_import(files, survey="Labels", expected_status=200, **options):
        response = reviewer_client.post(
            "/imports", content=files if isinstance(files, bytes) else make_zip(files)
        )
        if response.is_success:
            import_url = f"/imports/{response.json()['id']}"
            response = reviewer_client.post(f"{import_url}/apply", json={"survey": survey} | options)
            reviewer_client.delete(import_url).raise_for_status()
        assert response.status_code == expected_status, response.text
        return response.json()

    return run_import


@pytest.fixture
def list_trees(reviewer_client):
    """A function that returns (status, best box) for each tree of a report's or job's survey, by number."""

    def read_trees(report):
        items = fetch_all_items(reviewer_client, f"/surveys/{report['survey_id']}/trees")
        details = (reviewer_client.get(f"/trees/{tree['id']}").json() for tree in items)
        return [(detail["status"], tuple(detail["views"][0]["box"])) for detail in details]

    return read_trees

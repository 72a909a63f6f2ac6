import pytest

LEFT_OUT_FILES = {"count": 3, "names": ["card/a.DNG", "航线.xlsx"]}


@pytest.fixture
def job_url(station_client):
    return station_client.post("/jobs", files={"files": ("a.jpg", b"x")}).headers["Location"]


@pytest.mark.both_databases
def test_job_and_job_list_report_left_out_files(station_client, job_url):
    assert station_client.get(job_url).json()["left_out_files"] is None
    assert station_client.put(f"{job_url}/left-out-files", json=LEFT_OUT_FILES).status_code == 204
    assert station_client.get(job_url).json()["left_out_files"] == LEFT_OUT_FILES
    assert station_client.get("/jobs").json()["items"][0]["left_out_count"] == 3


def test_left_out_files_are_refused_for_other_station_or_wrong_count(
    station_client, create_role_client, job_url
):
    url = f"{job_url}/left-out-files"
    assert create_role_client("station", "other").put(url, json=LEFT_OUT_FILES).status_code == 404
    problem = station_client.put(url, json=LEFT_OUT_FILES | {"count": 1}).json()
    assert problem["fields"]["causes"][0]["code"] == "left_out_count_too_low"

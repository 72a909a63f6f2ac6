"""An image keeps the sidecars that were matched to it. A file that shares its name cannot replace them."""

import pytest
from sqlalchemy import select

from testing.deployment import fetch_all_items, submit_job
from tests.elevation_inputs import PORTUGAL, write_dem, write_nadir_photo
from tests.synthetic_images import make_test_image, write_jpeg
from wiltwatch_app.db.images import Image
from wiltwatch_app.pipeline.scheduling import enqueue_images

pytestmark = pytest.mark.usefixtures("red_patch_model")

# The second card was flown 4.5 km east of the first.
FIRST_LON, SECOND_LON = 120.5, 120.55
WORLD_FILE = ("a.jgw", b"0.1\n0\n0\n-0.1\n499970\n4000020\n")


def make_position_list(lon, names="ab", heading="name"):
    rows = "".join(
        f"{name}.jpg,{lon:.6f},{36.25 + index / 100:.6f},100,0,0,0\n" for index, name in enumerate(names)
    )
    return "positions.csv", f"{heading},lon,lat,agl,yaw,pitch,roll\n{rows}".encode()


@pytest.fixture
def write_card(tmp_path):
    def write_photos(card_index, names="ab"):
        return [
            write_jpeg(
                tmp_path / str(card_index) / f"{name}.jpg",
                make_test_image(boxes=[(100 + 64 * card_index, top, 148 + 64 * card_index, top + 48)]),
            )
            for name, top in zip(names, (80, 160), strict=False)
        ]

    return write_photos


class Office:
    """Runs an admin's requests, each with the tasks that it queues."""

    def __init__(self, context, client, run_tasks):
        self.context, self.client, self.run_tasks = context, client, run_tasks

    def run_job(self, *files, survey="North", **fields):
        job = submit_job(self.client, files, survey=survey, **fields)
        self.run_tasks()
        return self.get_job(job)

    def get_job(self, job):
        return self.client.get(f"/jobs/{job['id']}").json()

    def move_job(self, job, survey):
        self.client.post(f"/jobs/{job['id']}/move", json={"survey": survey}).raise_for_status()
        self.run_tasks()

    def rerun_images(self):
        with self.context.database.open_transaction() as db:
            enqueue_images(db, db.scalars(select(Image)).all(), job_id=None)
        self.run_tasks()

    def list_longitudes(self, job):
        """Return the longitude of the centre of each of the job's images."""
        urls = (f"/images/{image['id']}/locate?x=300&y=200" for image in self.get_job(job)["images"])
        return [lon and round(lon, 5) for lon in (self.client.get(url).json()["lon"] for url in urls)]

    def list_depths_m(self, job):
        return [round(600 * image["gsd_m"]) for image in self.get_job(job)["images"]]

    def list_trees(self, job):
        return fetch_all_items(self.client, f"/surveys/{self.get_job(job)['survey_id']}/trees")


@pytest.fixture
def office(context, admin_client, run_tasks):
    return Office(context, admin_client, run_tasks)


@pytest.mark.both_databases
def test_moved_photos_keep_positions_from_list_of_other_job(office, write_card):
    job = office.run_job(*write_card(0))
    list_job = office.run_job(make_position_list(FIRST_LON))
    expected_trees = [(tree["id"], tree["lon"], tree["lat"]) for tree in office.list_trees(job)]
    office.move_job(job, "South")
    office.client.delete(f"/surveys/{list_job['survey_id']}").raise_for_status()
    office.move_job(job, "West")
    office.rerun_images()
    assert office.list_longitudes(job) == [FIRST_LON] * 2
    assert [(tree["id"], tree["lon"], tree["lat"]) for tree in office.list_trees(job)] == expected_trees
    assert [(file["name"], file["status"]) for file in office.get_job(job)["side_files"]] == [
        ("positions.csv", "done")
    ]
    office.run_job(make_position_list(120.5001), survey="West")
    assert office.list_longitudes(job) == [120.5001] * 2


def test_moved_photos_keep_correction_over_list_of_own_job(office, write_card):
    job = office.run_job(*write_card(0), make_position_list(SECOND_LON))
    office.run_job(make_position_list(FIRST_LON))
    office.move_job(job, "South")
    assert office.list_longitudes(job) == [FIRST_LON] * 2


@pytest.mark.parametrize("target_has_photo", [False, True])
def test_shared_photo_keeps_world_file_and_crs_in_both_surveys(target_has_photo, office, write_card):
    first_job, second_job = (office.run_job(*write_card(0, "a")) for _ in range(2))
    office.run_job(WORLD_FILE, crs="EPSG:32651")
    if target_has_photo:
        office.run_job(*write_card(0, "a"), survey="South")
    office.move_job(second_job, "South")
    assert office.list_longitudes(first_job) == office.list_longitudes(second_job) == [123]


def test_waiting_list_of_target_survey_places_only_moved_photos_without_position(office, write_card):
    job = office.run_job(*write_card(0), make_position_list(FIRST_LON, "a"))
    office.run_job(make_position_list(SECOND_LON), survey="South")
    office.move_job(job, "South")
    office.rerun_images()
    assert office.list_longitudes(job) == [FIRST_LON, SECOND_LON]


@pytest.mark.both_databases
def test_each_flight_keeps_own_model_through_later_flight_and_move(office, tmp_path):
    def write_flight(name, ground_m, east_m=0):
        photo = write_nadir_photo(tmp_path / name / "a.jpg", PORTUGAL, 550 + len(name), height_m=200)
        return photo, write_dem(
            tmp_path / name / "dsm.tif", PORTUGAL, ground_m + len(name), 2, side_m=300, east_m=east_m
        )

    photo, dem = write_flight("may", 450)
    job = office.run_job(photo)
    office.run_job(dem)
    office.run_job(write_flight("distant", 430, east_m=9000)[1])
    later_job = office.run_job(*write_flight("june", 470))
    office.rerun_images()
    assert office.list_depths_m(job) + office.list_depths_m(later_job) == [100, 80]
    office.move_job(job, "South")
    office.client.delete(f"/surveys/{later_job['survey_id']}").raise_for_status()
    office.rerun_images()
    assert office.list_depths_m(job) == [100]


@pytest.mark.parametrize(
    ("names", "heading", "survey"),
    [("ab", "name", "North"), ("a", "name", "North"), ("ab", "photo", "North"), ("ab", "name", "South")],
    ids=["same list", "part of the card", "list exported again", "other survey"],
)
def test_second_card_list_sent_alone_then_with_photos_leaves_first_card(
    names, heading, survey, office, write_card
):
    first_job = office.run_job(*write_card(0), make_position_list(FIRST_LON))
    trees = office.list_trees(first_job)
    for tree in trees:
        office.client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"}).raise_for_status()
    office.run_job(make_position_list(SECOND_LON))
    second_job = office.run_job(
        *write_card(1, names), make_position_list(SECOND_LON, heading=heading), survey=survey
    )
    assert office.list_longitudes(second_job) == [SECOND_LON] * len(names)
    for tree in trees:
        current_tree = office.client.get(f"/trees/{tree['id']}").json()
        assert (current_tree["lon"], current_tree["status"]) == (
            pytest.approx(tree["lon"], abs=1e-6),
            "confirmed",
        )
    assert all("positions.csv was not used" in image["note"] for image in office.get_job(first_job)["images"])


@pytest.mark.both_databases
def test_second_card_list_is_withdrawn_from_photos_without_position(office, write_card):
    first_job = office.run_job(*write_card(0))
    office.run_job(make_position_list(SECOND_LON))
    office.run_job(*write_card(1), make_position_list(SECOND_LON))
    assert office.list_longitudes(first_job) == [None, None]


def test_list_sent_again_with_same_photos_stays_in_force(office, write_card):
    first_job = office.run_job(*write_card(0), make_position_list(SECOND_LON))
    office.run_job(make_position_list(FIRST_LON))
    office.run_job(*write_card(0), make_position_list(FIRST_LON), survey="South")
    assert office.list_longitudes(first_job) == [FIRST_LON] * 2


def test_other_station_cannot_revert_correction_by_resending_list(office, create_role_client, write_card):
    first_job = office.run_job(*write_card(0), make_position_list(SECOND_LON))
    office.run_job(make_position_list(FIRST_LON))
    submit_job(create_role_client("station"), [*write_card(1), make_position_list(FIRST_LON)], survey="North")
    office.rerun_images()
    assert office.list_longitudes(first_job) == [FIRST_LON] * 2


def test_second_card_world_file_sent_alone_then_with_image_leaves_first_image(office, write_card):
    first_job = office.run_job(*write_card(0, "a"), WORLD_FILE, crs="EPSG:32651")
    second_world_file = ("a.jgw", WORLD_FILE[1].replace(b"499970", b"504470"))
    office.run_job(second_world_file, crs="EPSG:32651")
    office.run_job(*write_card(1, "a"), second_world_file, crs="EPSG:32651")
    assert office.list_longitudes(first_job) == [123]


@pytest.mark.parametrize("operation", ["move first", "move second", "delete second"])
def test_disputed_list_stays_unused_when_cards_are_separated(operation, office, write_card):
    first_job = office.run_job(*write_card(0), make_position_list(FIRST_LON))
    office.run_job(make_position_list(SECOND_LON))
    second_job = office.run_job(*write_card(1))
    if operation == "delete second":
        office.client.delete(f"/jobs/{second_job['id']}").raise_for_status()
    else:
        office.move_job(first_job if operation == "move first" else second_job, "South")
    office.rerun_images()
    assert office.list_longitudes(first_job) == [FIRST_LON] * 2

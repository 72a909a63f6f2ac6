import hashlib
import io

import numpy as np
import PIL.Image
import pytest
from sqlalchemy import select

from tests.scripted_survey import ScriptedSurvey
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.tasks.queue import Handler
from wiltwatch_worker.handlers import HANDLERS


@pytest.fixture
def post_job(station_client):
    """A function that submits files whose content is their name, and returns the job's JSON."""

    def submit_files(*names, client=station_client, **fields):
        files = [("files", (name, name.encode())) for name in names]
        return client.post("/jobs", files=files, data=fields).raise_for_status().json()

    return submit_files


@pytest.fixture
def scripted_survey(reviewer_client, run_tasks, red_patch_model, tmp_path):
    return ScriptedSurvey(reviewer_client, run_tasks, red_patch_model, tmp_path)


@pytest.fixture
def stub_handlers():
    """Handlers that mark each image done without opening it."""

    def run_stub(context, task):
        def mark_image_done(db):
            db.get(Image, task.image_id).status = Status.DONE

        return mark_image_done

    return HANDLERS | {"inspect": Handler(run_stub)}


@pytest.fixture
def list_tasks(context):
    def read_tasks():
        with context.database.open_read_session() as db:
            return db.scalars(select(Task).order_by(Task.id)).all()

    return read_tasks


@pytest.fixture
def make_stored_image(context, row_factory):
    """A factory for uniform grey images with a stored file, at 10 cm GSD.

    If the top-left `corner` is given, the image is georeferenced in UTM 51N.
    """

    def make_image(survey, size=(600, 500), shade=200, corner=None, **columns):
        content = io.BytesIO()
        PIL.Image.fromarray(np.full((*size[::-1], 3), shade, np.uint8)).save(content, "PNG", compress_level=1)
        sha256 = hashlib.sha256(content.getvalue()).hexdigest()
        path = context.storage.get_original_path(sha256)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.getvalue())
        width, height = size
        if corner:
            transform = (0.1, 0, corner[0], 0, -0.1, corner[1])
            placement = MapPlacement(width=width, height=height, crs="EPSG:32651", transform=transform)
            columns["placement"] = placement.model_dump(mode="json")
        return row_factory.create_image(
            survey, sha256=sha256, width=width, height=height, gsd_m=0.1, **columns
        )

    return make_image

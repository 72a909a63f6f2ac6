"""The sample survey: a generated mosaic and four photos of part of it, submitted as a normal job."""

from pathlib import Path

from sqlalchemy import select

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.jobs.service import Submission, create_job
from wiltwatch_app.sample.files import write_mosaic, write_photo
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_app.storage import stage_file
from wiltwatch_app.surveys import get_or_create_survey, lock_survey

SAMPLE_SURVEY_NAME = "Sample survey (generated)"

_PHOTO_SIZE = (1600, 1200)
# The mosaic pixel at each photo's centre, and the photo's yaw: two short flight lines.
_PHOTO_POSES = (((1250, 1050), 88.0), ((1750, 1030), 91.0), ((1780, 1400), -89.0), ((1280, 1380), -93.0))


def write_sample_files(output_directory: Path) -> list[Path]:
    forest = draw_forest(3200, 2400, wilted=48, gsd_m=0.06, seed=1)
    paths = [output_directory / "sample_mosaic.tif"]
    write_mosaic(forest, paths[0])
    for number, (centre, yaw) in enumerate(_PHOTO_POSES, start=1):
        paths.append(output_directory / f"sample_{number:04}.jpg")
        write_photo(forest, paths[-1], centre, _PHOTO_SIZE, yaw)
    return paths


def create_sample_survey(context: AppContext, account: Account) -> Survey:
    """Create the sample survey if needed and return it. Takes seconds: call outside any transaction."""
    sample_query = select(Survey).where(Survey.sample).limit(1)
    with context.database.open_read_session() as db:
        if survey := db.scalar(sample_query):
            return survey
        if db.scalar(select(Survey.id).where(Survey.name == SAMPLE_SURVEY_NAME)):
            raise ConflictError(
                "sample_name_taken",
                t"Another survey is named {SAMPLE_SURVEY_NAME}. Rename it, so that it is not taken for the "
                t"sample.",
            )
    with context.storage.create_staging_directory() as staging_directory:
        files = [stage_file(path, path.name) for path in write_sample_files(staging_directory)]
        with context.database.open_transaction() as db:
            survey = lock_survey(db, get_or_create_survey(db, SAMPLE_SURVEY_NAME).id)
            if not survey.sample:
                survey.sample = True
                create_job(db, context.storage, account, Submission(files=files, survey=SAMPLE_SURVEY_NAME))
            return survey

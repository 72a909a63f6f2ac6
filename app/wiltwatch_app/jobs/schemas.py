"""Response schemas and queries for jobs and their detections."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import exists, select
from sqlalchemy.orm import Session, joinedload

from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.core.message_schemas import ErrorReport, NoteReport
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.jobs import Job, JobFile, Status
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.db.trees import View
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_app.imagery.sidecars import SPECTRAL_BAND_NOTE
from wiltwatch_app.jobs.left_out_files import LeftOutFiles
from wiltwatch_app.pipeline.scheduling import SIDECAR_TASK_KIND
from wiltwatch_app.pipeline.sidecar_status import count_sidecar_matches, count_waiting_sidecars
from wiltwatch_app.tasks.progress import compute_job_progress
from wiltwatch_models.core.messages import Message, join_messages


class JobImage(NoteReport, ErrorReport):
    id: int = Field(examples=[31])
    name: str = Field(examples=["DJI_0412.JPG"])
    status: Status
    gsd_m: float | None = Field(examples=[0.05])
    gsd_source: str | None
    sha256: str


class SideFile(NoteReport, ErrorReport):
    name: str = Field(examples=["positions.csv"])
    kind: FileKind
    status: Status
    matched_images: int | None = Field(description="For an accepted position list or world file.")


class JobSummary(BaseModel):
    id: int = Field(examples=[7])
    survey_id: int = Field(examples=[2])
    survey: str = Field(examples=["North slope, May"])
    submitted_by: str = Field(examples=["ridge-station"])
    status: Status
    progress: float = Field(ge=0, le=1, examples=[0.4])
    image_count: int = Field(examples=[120])
    failed_images: int = Field(description="Refused side files count too. The job may still be `done`.")
    left_out_count: int = Field(description="Files of other kinds that the sender did not send.")
    waiting_side_files: int = Field(description="Position lists and world files that match no image yet.")
    created_at: datetime
    finished_at: datetime | None


class JobOut(JobSummary):
    images: list[JobImage]
    side_files: list[SideFile]
    left_out_files: LeftOutFiles | None


class DetectionOut(BaseModel):
    id: int = Field(examples=[912])
    tree_id: int | None = Field(examples=[240])
    image_id: int = Field(examples=[31])
    image_name: str = Field(examples=["DJI_0412.JPG"])
    label: str = Field(examples=["diseased"])
    score: float = Field(examples=[0.91])
    predicted_stage: Stage | None = Field(description="Null if the model predicts no stage.")
    box: tuple[float, float, float, float] = Field(
        description="x0, y0, x1, y1 in the upright image's pixels.", examples=[[1204, 880, 1290, 971]]
    )
    mask: dict[str, Any] | None = Field(description="A GeoJSON Polygon or MultiPolygon, in pixels.")
    lon: float | None = Field(examples=[120.6214])
    lat: float | None = Field(examples=[36.1893])
    accuracy_m: float | None = Field(examples=[4.5])
    model_version: str


def list_visible_jobs(
    db: Session, caller: Account, survey_id: int | None, status: Status | None, page: PageRequest
) -> list[JobSummary]:
    """Return a page of the jobs that `caller` may read, newest first."""
    query = select(Job).options(joinedload(Job.survey), joinedload(Job.account))
    if caller.role == Role.STATION:
        query = query.where(Job.account_id == caller.id)
    if survey_id:
        query = query.where(Job.survey_id == survey_id)
    if status:
        query = query.where(Job.status == status)
    return build_job_summaries(db, db.scalars(page.paginate_query(query, Job.id, descending=True)).all())


def build_job_summaries(db: Session, jobs: Sequence[Job]) -> list[JobSummary]:
    progress_by_job = compute_job_progress(db, jobs)
    waiting_counts = count_waiting_sidecars(db, [job.id for job in jobs])
    return [
        JobSummary(
            id=job.id,
            survey_id=job.survey_id,
            survey=job.survey.name,
            submitted_by=job.account.name,
            status=job.status,
            left_out_count=job.left_out_files["count"] if job.left_out_files else 0,
            waiting_side_files=waiting_counts[job.id],
            created_at=job.created_at,
            finished_at=job.finished_at,
            **vars(progress_by_job[job.id]),
        )
        for job in jobs
    ]


def describe_job(db: Session, job: Job) -> JobOut:
    files = db.execute(
        select(JobFile.name, JobFile.kind, JobFile.sha256, JobFile.error)
        .add_columns(Image.id, Image.status, Image.note, Image.gsd_m, Image.gsd_source)
        .add_columns(Image.name.label("first_name"), Image.error.label("image_error"))
        .add_columns(JobFile.id.label("file_id"), JobFile.note.label("file_note"))
        .outerjoin(JobFile.image)
        .where(JobFile.job_id == job.id)
        .order_by(JobFile.id)
    ).mappings()
    # A finalized job retains only the tasks that did not complete.
    sidecar_task_status = db.scalar(
        select(Task.status).filter_by(job_id=job.id, kind=SIDECAR_TASK_KIND).order_by(Task.id.desc()).limit(1)
    )
    matches_by_file = count_sidecar_matches(db, [job.id])
    images, side_files = [], []
    for file in files:
        if file["id"]:
            error = _replace_name_in_error(file["image_error"], file["first_name"], file["name"])
            images.append(JobImage(**dict(file, error=error)))
        else:
            status = Status.FAILED if file["error"] else sidecar_task_status or Status.DONE
            matches = matches_by_file.get(file["file_id"])
            notes = [
                *(matches.describe_unmatched_entries() if matches else []),
                None if file["error"] else file["file_note"] or _get_kind_note(db, job, file["kind"]),
            ]
            note, matched_images = join_messages(filter(None, notes)), matches and matches.matched_count
            side_files.append(SideFile(**dict(file, status=status, note=note, matched_images=matched_images)))
    return JobOut(
        images=images,
        side_files=side_files,
        left_out_files=job.left_out_files,
        **vars(build_job_summaries(db, [job])[0]),
    )


def _get_kind_note(db: Session, job: Job, kind: FileKind) -> Message | None:
    if kind == FileKind.SPECTRAL_BAND:
        return SPECTRAL_BAND_NOTE
    return _get_dem_scope_note(db, job) if kind == FileKind.ELEVATION else None


def _get_dem_scope_note(db: Session, job: Job) -> Message | None:
    """Return a note if the job's DEM applies to only part of the survey, and otherwise None."""
    has_other_submitters = exists().where(Job.survey_id == job.survey_id, Job.account_id != job.account_id)
    if job.account.role == Role.STATION and db.scalar(select(has_other_submitters)):
        return Message(
            "elevation_station_scope",
            t"It places only this station's photos. A reviewer or an admin can send it for the whole survey.",
        )
    return None


def _replace_name_in_error(error: Message | None, stored_name: str, name: str) -> Message | None:
    """Replace the prefix `stored_name` of `error` by `name`.

    Files with identical content, such as all empty files, share one image, whose error names the first of
    them.
    """
    if not error or not error.startswith(stored_name):
        return error
    return error.replace_value(stored_name, name)


def list_detections(db: Session, job: Job, page: PageRequest) -> list[DetectionOut]:
    """Return a page of the detections in the current run of each of the job's images.

    Surfaced detections are omitted: they depend on verdicts, not on the job.
    """
    runs = select(Image.current_run_id).join(JobFile).where(JobFile.job_id == job.id)
    id_query = select(Detection.id).where(Detection.run_id.in_(runs), ~Detection.surfaced)
    ids = db.scalars(page.paginate_query(id_query, Detection.id)).all()
    # Another job may have submitted the same content first, under another name.
    name_subquery = (
        select(JobFile.name)
        .where(JobFile.job_id == job.id, JobFile.image_id == Run.image_id)
        .order_by(JobFile.id)
        .limit(1)
        .scalar_subquery()
    )
    rows = db.execute(
        select(Detection, Run, name_subquery, View.tree_id, View.lon, View.lat, View.accuracy_m)
        .join(Detection.run)
        .outerjoin(View, View.detection_id == Detection.id)
        .where(Detection.id.in_(ids))
        .order_by(Detection.id)
    )
    return [
        DetectionOut(
            id=detection.id,
            tree_id=tree_id,
            image_id=run.image_id,
            image_name=image_name,
            label=detection.label,
            score=detection.score,
            predicted_stage=detection.predicted_stage,
            box=detection.box,
            mask=detection.mask,
            lon=lon,
            lat=lat,
            accuracy_m=accuracy_m,
            model_version=run.model_version,
        )
        for detection, run, image_name, tree_id, lon, lat, accuracy_m in rows
    ]

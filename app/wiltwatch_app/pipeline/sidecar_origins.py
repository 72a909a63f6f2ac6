"""The submission that supplied a sidecar, and the images to which it may apply.

An image is owned by the account that first uploaded it. Only that account, a reviewer or an admin can set its
position, GSD or elevation model.
"""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, or_, select
from sqlalchemy.orm import contains_eager

from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.images import Image, SideRecord
from wiltwatch_app.db.jobs import Job, JobFile


class Origin(NamedTuple):
    """The ids and job fields with which a file was submitted. Origins sort in the order of submission."""

    job_id: int
    file_id: int
    gsd_m: float | None
    crs: str | None


def get_origin(file: JobFile) -> Origin:
    if file.copied_from:
        return Origin(*(file.copied_from[name] for name in Origin._fields))
    return Origin(file.job_id, file.id, file.job.gsd_m, file.job.crs)


def build_permission_clause(owner: ColumnElement[int] | int) -> ColumnElement[bool]:
    """Return a clause: the enclosing query's `Job` may georeference the images of the account `owner`."""
    staff = select(Account.id).where(Account.role != Role.STATION)
    return or_(Job.account_id == owner, Job.account_id.in_(staff))


def select_records(survey_id: int) -> Select[SideRecord]:
    """Select the survey's sidecar records, each with its file and job loaded."""
    query = select(SideRecord).join(SideRecord.file).join(JobFile.job).where(Job.survey_id == survey_id)
    return query.options(contains_eager(SideRecord.file).contains_eager(JobFile.job))


def select_image_names(survey_id: int) -> Select[int, str]:
    return select(Image.id, JobFile.name).join(JobFile.image).where(Image.survey_id == survey_id)

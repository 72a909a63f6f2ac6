"""Reading a job's sidecars, and storing their entries as records that are matched to images."""

from contextlib import suppress
from functools import partial

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ForbiddenError, InvalidInputError, WiltwatchError
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.images import IS_REPROCESSABLE, Image, SideRecord
from wiltwatch_app.db.jobs import Job, JobFile, select_owner_id
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.imagery.elevation import ElevationModel, read_elevation
from wiltwatch_app.imagery.georeferencing import (
    MAX_POSITION_SHIFT_M,
    SIDECAR_REMEDY_MESSAGE,
    compute_position_shift_m,
    format_position_shift,
)
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.imagery.sidecars import (
    SidecarEntry,
    SidecarMetadata,
    build_name_index,
    describe_unmatched_entries,
    match_image,
    read_sidecar_entries,
)
from wiltwatch_app.pipeline.elevation_records import store_survey_model
from wiltwatch_app.pipeline.metadata_overrides import load_metadata_overrides
from wiltwatch_app.pipeline.resent_sidecars import dispute_resent_sidecars
from wiltwatch_app.pipeline.scheduling import enqueue_job_tasks
from wiltwatch_app.pipeline.sidecar_origins import select_image_names
from wiltwatch_app.storage import Storage
from wiltwatch_app.tasks.queue import SaveCallback
from wiltwatch_models.core.messages import Message, join_messages

ParsedSidecar = list[SidecarEntry] | ElevationModel


def read_sidecars(context: AppContext, task: Task) -> SaveCallback:
    """Task handler that parses a job's sidecars. An invalid sidecar does not affect the others."""
    with context.database.open_read_session() as db:
        job = db.get_one(Job, task.job_id)
        # A copy's records were matched in the survey that it came from.
        files = db.scalars(
            select(JobFile).where(
                JobFile.job_id == job.id, JobFile.image_id.is_(None), JobFile.copied_from.is_(None)
            )
        ).all()
    parsed_sidecars: dict[int, ParsedSidecar | WiltwatchError] = {}
    notes_by_file: dict[int, list[Message]] = {file.id: [] for file in files}
    for file in files:
        if file.kind == FileKind.SPECTRAL_BAND:
            continue
        path = context.storage.get_original_path(file.sha256)
        try:
            is_dem = file.kind == FileKind.ELEVATION
            parsed_sidecars[file.id] = (
                read_elevation(path, file.name)
                if is_dem
                else read_sidecar_entries(path, file.name, file.kind, job.crs, notes_by_file[file.id])
            )
        except WiltwatchError as error:
            parsed_sidecars[file.id] = error
    with context.database.open_read_session() as db:
        parsed_sidecars |= _find_mismatched_sidecars(
            db, context.storage, db.get_one(Job, job.id), parsed_sidecars
        )
    return partial(_save_sidecars, job.id, parsed_sidecars, notes_by_file)


def _find_mismatched_sidecars(
    db: Session, storage: Storage, job: Job, parsed_sidecars: dict[int, ParsedSidecar | WiltwatchError]
) -> dict[int, WiltwatchError]:
    """Return an error, by file id, for each sidecar that probably describes other images.

    Applies only when `job` contains no images. A sidecar is rejected if it would move a matched image by more
    than `MAX_POSITION_SHIFT_M` (50 m), and either that image has no earlier sidecar of the same kind or
    `parsed_sidecars` names an image that is not in the survey.
    """
    matcher = _SidecarMatcher(db, job)
    entries_by_file = {
        file_id: entries for file_id, entries in parsed_sidecars.items() if isinstance(entries, list)
    }
    if matcher.job_index:
        return {}
    has_unknown_images = any(
        entry.image_key not in matcher.permitted_index
        for file_entries in entries_by_file.values()
        for entry in file_entries
    )

    def describe_large_shift(name: str, entry: SidecarEntry) -> str | None:
        if len(image_ids := matcher.permitted_index.get(entry.image_key, ())) != 1:
            return None
        image, georeference = db.get_one(Image, *image_ids), entry.metadata.build_georeference(name, job.crs)
        overrides = load_metadata_overrides(db, storage, [image])[image.id].overrides
        if has_unknown_images or not (overrides.world_file if georeference.world_file else overrides.fix):
            with (
                suppress(InvalidInputError),
                open_image(storage.get_original_path(image.sha256), name) as reader,
            ):
                if (
                    distance_m := compute_position_shift_m(reader, overrides, georeference)
                ) > MAX_POSITION_SHIFT_M:
                    shift = format_position_shift(distance_m)
                    return Message("sidecar_image_shift", t"{image.name} {shift}")
        return None

    errors: dict[int, WiltwatchError] = {}
    for file_id, entries in entries_by_file.items():
        name = db.get_one(JobFile, file_id).name
        if shift_text := next(filter(None, (describe_large_shift(name, entry) for entry in entries)), None):
            errors[file_id] = InvalidInputError(
                "sidecar_other_card",
                t"{name} was not used: it would move {shift_text}, so it may be of another card. "
                t"{SIDECAR_REMEDY_MESSAGE}",
            )
    return errors


def _save_sidecars(
    job_id: int,
    parsed_sidecars: dict[int, ParsedSidecar | WiltwatchError],
    notes_by_file: dict[int, list[Message]],
    db: Session,
) -> None:
    job = db.get_one(Job, job_id)
    db.execute(delete(SideRecord).where(SideRecord.file_id.in_(parsed_sidecars)))
    matcher = _SidecarMatcher(db, job)
    changed_image_ids: set[int] = set()
    for file_id, parsed_sidecar in sorted(parsed_sidecars.items()):
        file = db.get_one(JobFile, file_id)
        try:
            if isinstance(parsed_sidecar, WiltwatchError):
                raise parsed_sidecar
            if isinstance(parsed_sidecar, ElevationModel):
                changed_image_ids |= store_survey_model(db, job, file, parsed_sidecar)
            else:
                changed_image_ids |= matcher.store_entries(file, parsed_sidecar)
                is_filtered = matcher.job_index and file.kind == FileKind.POSITIONS
                unmatched_notes = (
                    describe_unmatched_entries(parsed_sidecar, matcher.job_index) if is_filtered else []
                )
                file.note = join_messages(unmatched_notes + notes_by_file[file_id])
        except WiltwatchError as error:
            file.error = error.message
    if matcher.job_index:
        changed_image_ids |= dispute_resent_sidecars(db, job)
    reprocessable_query = (
        select(Image).where(Image.survey_id == job.survey_id, IS_REPROCESSABLE).order_by(Image.id)
    )
    images_to_requeue = [image for image in db.scalars(reprocessable_query) if image.id in changed_image_ids]
    enqueue_job_tasks(db, job, images_to_requeue, read_sidecars=False)


class _SidecarMatcher:
    """Matches a job's sidecar entries to images: the job's own first, then the rest of the survey's."""

    def __init__(self, db: Session, job: Job) -> None:
        self.db = db
        rows = db.execute(
            select_image_names(job.survey_id).add_columns(JobFile.job_id, select_owner_id(Image.id))
        ).all()
        is_staff = job.account.role != Role.STATION
        self.permitted_image_ids = {
            image_id for image_id, _, _, owner in rows if is_staff or owner == job.account_id
        }
        self.job_index = build_name_index(
            (image_id, name) for image_id, name, job_id, _ in rows if job_id == job.id
        )
        self.permitted_index = build_name_index(
            (image_id, name) for image_id, name, _, _ in rows if image_id in self.permitted_image_ids
        )
        self.forbidden_index = build_name_index(
            (image_id, name) for image_id, name, _, _ in rows if image_id not in self.permitted_image_ids
        )
        self.stored_metadata: dict[tuple[FileKind, int], tuple[str, SidecarMetadata]] = {}

    def store_entries(self, file: JobFile, entries: list[SidecarEntry]) -> set[int]:
        """Store all `entries` of `file`, or none on an error. Return the ids of the matched images."""
        if self.job_index and file.kind == FileKind.POSITIONS:
            entries = self._filter_job_entries(file, entries)
        entry_image_ids = [
            match_image(entry.image_key, file.name, (self.job_index, self.permitted_index))
            for entry in entries
        ]
        matched_ids = {image_id for image_id in entry_image_ids if image_id}
        if matched_ids - self.permitted_image_ids or (
            not matched_ids and any(entry.image_key in self.forbidden_index for entry in entries)
        ):
            raise ForbiddenError(
                "sidecar_other_sender",
                t"{file.name} was not used: it names images of another sender. Only that sender, a reviewer "
                t"or an admin can place them.",
            )
        new_metadata = {
            (file.kind, image_id): (file.name, entry.metadata)
            for entry, image_id in zip(entries, entry_image_ids, strict=True)
            if image_id
        }
        for key in new_metadata.keys() & self.stored_metadata.keys():
            if new_metadata[key][1] != self.stored_metadata[key][1]:
                other_file_name = self.stored_metadata[key][0]
                raise InvalidInputError(
                    "sidecar_disagrees",
                    t"{file.name} was not used: it disagrees with {other_file_name} about an image.",
                )
        self.stored_metadata |= new_metadata
        records = [
            {
                "file_id": file.id,
                "image_key": entry.image_key,
                "image_id": image_id,
                "content": entry.metadata.model_dump(mode="json"),
            }
            for entry, image_id in zip(entries, entry_image_ids, strict=True)
        ]
        self.db.execute(insert(SideRecord), records)
        return matched_ids

    def _filter_job_entries(self, file: JobFile, entries: list[SidecarEntry]) -> list[SidecarEntry]:
        """Return the `entries` that match the job's photos. Others may match another card's names."""
        job_entries = [entry for entry in entries if entry.image_key in self.job_index]
        if not job_entries:
            raise InvalidInputError(
                "sidecar_matches_no_photo",
                t"{file.name} was not used: it names none of the job's photos, and starts with "
                t"{entries[0].image_key}. To place the photos of other jobs, send it by itself.",
            )
        return job_entries

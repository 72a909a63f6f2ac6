"""Job creation for imported images. A fully labelled image needs no inference and finishes immediately."""

from collections.abc import Sequence

import shapely
from shapely.geometry import mapping
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.images import Image, SideRecord
from wiltwatch_app.db.jobs import Job, JobFile, Survey
from wiltwatch_app.imagery.file_names import get_image_keys
from wiltwatch_app.imagery.georeferencing import resolve_image_metadata
from wiltwatch_app.imagery.inference import InferenceResult
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.imagery.sidecars import SidecarMetadata
from wiltwatch_app.jobs.imported_runs import IMPORTED_MODEL_VERSION, find_unsearched_image_ids
from wiltwatch_app.jobs.service import Submission, create_job
from wiltwatch_app.labels.imports.readers import LabeledImage
from wiltwatch_app.pipeline import metadata_overrides, runs
from wiltwatch_app.pipeline.name_conflicts import requeue_conflicting_images
from wiltwatch_app.pipeline.scheduling import enqueue_images
from wiltwatch_app.storage import Storage
from wiltwatch_app.tasks import progress
from wiltwatch_app.tasks.queue import delete_image_tasks


def find_images_by_sha256(
    db: Session, survey: Survey, labeled_images: Sequence[LabeledImage]
) -> dict[str, Image]:
    has_matching_hash = Image.sha256.in_({labeled_image.sha256 for labeled_image in labeled_images})
    return {
        image.sha256: image
        for image in db.scalars(select(Image).where(Image.survey_id == survey.id, has_matching_hash))
    }


def add_images(
    db: Session,
    storage: Storage,
    survey: Survey,
    labeled_images: Sequence[LabeledImage],
    account: Account,
    *,
    gsd_m: float | None,
    run_detection: bool,
) -> Job | None:
    """Submit a job for the images that `survey` lacks, has not read yet, or has at another `gsd_m`.

    With `run_detection`, the images that no model has searched are queued too. Returns None if no job is
    needed.
    """
    existing_images = find_images_by_sha256(db, survey, labeled_images)
    unsearched_ids = find_unsearched_image_ids(db, (image.id for image in existing_images.values()))
    search_ids = unsearched_ids if run_detection else set()
    pending_images = {
        labeled_image.sha256: labeled_image
        for labeled_image in labeled_images
        if labeled_image.file
        and (
            (image := existing_images.get(labeled_image.sha256)) is None
            or image.id in search_ids
            or _needs_processing(image, gsd_m)
        )
    }
    # A job needs files, so images that the archive lacks are queued without one.
    enqueue_images(
        db,
        [
            image
            for image in existing_images.values()
            if image.id in search_ids and image.sha256 not in pending_images
        ],
        job_id=None,
    )
    if not pending_images:
        return None
    inference_sha256s = {
        sha256 for sha256, image in existing_images.items() if image.id not in unsearched_ids
    }
    files = [labeled_image.file for labeled_image in pending_images.values() if labeled_image.file]
    job = create_job(db, storage, account, Submission(files=files, survey=survey.name, gsd_m=gsd_m))
    for file in db.scalars(select(JobFile).where(JobFile.job_id == job.id).order_by(JobFile.id)).all():
        labeled_image, image = pending_images[file.sha256], db.get_one(Image, file.image_id)
        if file.sha256 not in existing_images:
            image.split = labeled_image.split
        if labeled_image.origin and labeled_image.origin.gsd_m and file.sha256 not in existing_images:
            # A job has a single GSD, but each tile of an export has its own.
            sidecar_content = SidecarMetadata(gsd_m=labeled_image.origin.gsd_m).model_dump(mode="json")
            image_key = get_image_keys(file.name)[0]
            db.add(
                SideRecord(file_id=file.id, image_key=image_key, image_id=image.id, content=sidecar_content)
            )
        _georeference_and_start_run(
            db,
            storage,
            image,
            job,
            None if run_detection or file.sha256 in inference_sha256s else labeled_image.valid_region,
        )
    progress.finalize_completed_jobs(db, survey.id)
    return job


def _needs_processing(image: Image, gsd_m: float | None) -> bool:
    return not image.width or (gsd_m is not None and image.known_gsd_m != gsd_m)


def _georeference_and_start_run(
    db: Session, storage: Storage, image: Image, job: Job, valid_region: shapely.Geometry | None
) -> None:
    """Set the image's size and georeference and start a run. `valid_region` ends it without inference."""
    overrides, unbound_records = metadata_overrides.load_metadata_overrides(db, storage, [image])[image.id]
    with open_image(storage.get_original_path(image.sha256), image.name) as reader:
        metadata = resolve_image_metadata(reader, overrides)
    if not image.width:
        requeue_conflicting_images(db, [image], job.id)
    metadata_overrides.bind_records(db, unbound_records, image)
    image.width, image.height = reader.width, reader.height
    [run] = runs.start_runs(db, [runs.RunPlan(image, metadata, block_count=1)], IMPORTED_MODEL_VERSION)
    if valid_region is not None:
        delete_image_tasks(db, [image.id])
        runs.finish_runs(db, {run.id: InferenceResult(detections=[], searched=mapping(valid_region))})

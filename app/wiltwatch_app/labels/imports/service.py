"""Import of a stored label archive into a survey."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pydantic import BaseModel, Field
from sqlalchemy import select

from wiltwatch_app import surveys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.jobs.originals import repair_originals
from wiltwatch_app.labels.imports.images import add_images, find_images_by_sha256
from wiltwatch_app.labels.imports.importer import ImportCounts, LabelImporter
from wiltwatch_app.labels.imports.readers import LabeledImage, LabeledImageReader
from wiltwatch_app.labels.imports.staging import open_stored_archive
from wiltwatch_app.labels.imports.withdrawal import withdraw_checked_area, withdraw_labels
from wiltwatch_models.datasets.classes import TargetLabel, resolve_class_mapping
from wiltwatch_models.datasets.orientation import LabelOrientation

# Limits for one transaction, which blocks other writers, such as verdicts, on SQLite.
_BATCH_IMAGES, _BATCH_LABELS = 100, 2000


class ImportIn(BaseModel):
    survey: str = Field(description="Its name. It is made if there is none.", examples=["Labels 2024"])
    classes: dict[str, TargetLabel] = Field({}, examples=[{"dead pine": "diseased", "car": "ignore"}])
    gsd: float | str | None = Field(
        None, description="Metres a pixel, where no manifest says.", examples=[0.08]
    )
    complete: bool = Field(
        True,
        description="Every diseased tree in these images is labelled, so they count as checked. "
        "If false, the model searches them for more.",
    )
    background: bool = Field(False, description="Accept a set with no label: it shows no diseased tree.")
    orientation: LabelOrientation | None = Field(
        None,
        description="Whether labels were drawn with a photo's EXIF orientation applied, or on its stored "
        "pixels. Required only where the files leave it open.",
    )
    overwrite: bool = Field(False, description="Let a label replace a person's verdict or shape.")


class ImportOut(ImportCounts):
    survey_id: int = 0
    job_ids: list[int] = Field([], description="The jobs that brought images which the survey lacked.")
    labelled_images: int = 0
    unlabelled_images: int = 0


def import_labels(context: AppContext, account: Account, import_id: str, options: ImportIn) -> ImportOut:
    """Import the archive `import_id`. Every file is validated before anything is stored.

    Must be called outside a transaction.
    """
    survey_name = surveys.normalize_survey_name(options.survey)
    gsd_m = None if options.gsd is None else job_service.parse_gsd(str(options.gsd))
    survey_images = load_survey_images(context, survey_name)

    with (
        open_stored_archive(context.storage, account, import_id) as labels,
        context.storage.create_staging_directory() as staging_directory,
    ):
        if options.complete and not options.background:
            labels.require_labels()
        reader = LabeledImageReader(
            labels,
            resolve_class_mapping(labels.classes, options.classes, labels.title),
            survey_images,
            options.orientation,
        )
        labeled_images = [
            reader.read_entry(entry_name, context.storage, staging_directory, gsd_m)
            for entry_name in labels.entries
        ]
        repair_originals(context, [image.file for image in labeled_images if image.file])
        report = ImportOut(labelled_images=len(labeled_images), unlabelled_images=len(labels.unlabelled))
        importer = LabelImporter(account, f"Imported from {labels.title}", options.overwrite, report)
        for has_manifest, batch in _split_into_batches(labeled_images):
            with context.database.open_transaction() as db:
                survey = surveys.get_or_create_survey(db, survey_name)
                report.survey_id = survey.id
                batch_gsd_m = None if has_manifest else gsd_m
                if job := add_images(
                    db,
                    context.storage,
                    survey,
                    batch,
                    account,
                    gsd_m=batch_gsd_m,
                    run_detection=not options.complete,
                ):
                    report.job_ids.append(job.id)
                images = find_images_by_sha256(db, survey, batch)
                for labeled_image in batch:
                    if (image := images.get(labeled_image.sha256)) is None:
                        raise ConflictError(
                            "import_image_removed",
                            t"An image was taken out of {survey_name} meanwhile. Import again.",
                        )
                    withdraw_labels(db, importer, image, labeled_image)
                    importer.import_image_labels(db, image, labeled_image)
                    if not options.complete:
                        withdraw_checked_area(db, image, labeled_image.window)
                    elif labeled_image.origin is None or labeled_image.origin.checked:
                        importer.add_checked_area(db, image, labeled_image.window)
    return report


def load_survey_images(context: AppContext, survey_name: str) -> Sequence[Image]:
    """Return the images of the target survey, which may not exist yet and must not be the sample."""
    survey_name = surveys.normalize_survey_name(survey_name)
    with context.database.open_read_session() as db:
        if db.scalar(select(Survey.sample).where(Survey.name == survey_name)):
            raise ConflictError(
                "import_into_sample",
                t"{survey_name} is the generated sample. Import labels into another survey.",
            )
        return db.scalars(select(Image).join(Survey).where(Survey.name == survey_name)).all()


def _split_into_batches(labeled_images: Sequence[LabeledImage]) -> Iterator[tuple[bool, list[LabeledImage]]]:
    """Yield (has_manifest, batch) pairs, where has_manifest is whether a manifest describes the images."""

    def has_origin(labeled_image: LabeledImage) -> bool:
        return labeled_image.origin is not None

    for has_manifest, group in groupby(sorted(labeled_images, key=has_origin), has_origin):
        batch: list[LabeledImage] = []
        for labeled_image in group:
            if len(batch) == _BATCH_IMAGES or sum(len(member.objects) for member in batch) >= _BATCH_LABELS:
                yield has_manifest, batch
                batch = []
            batch.append(labeled_image)
        yield has_manifest, batch

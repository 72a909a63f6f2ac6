"""A picture of where labels fall under one orientation, from which the user chooses the right one."""

import cv2
import numpy as np

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.imagery.readers import ImageReader, open_image
from wiltwatch_app.labels.imports.readers import LabeledImageReader
from wiltwatch_app.labels.imports.service import load_survey_images
from wiltwatch_app.labels.imports.staging import open_stored_archive
from wiltwatch_app.tiles.crops import compute_crop_window, read_padded_window
from wiltwatch_app.tiles.pyramid import encode_jpeg
from wiltwatch_models.core.detection import DISEASED, Box
from wiltwatch_models.core.source import ASSUMED_GSD_M, Pixels
from wiltwatch_models.datasets.orientation import LabelOrientation

MAX_CROP_COUNT = 3
CROP_SIDE_PX = 240
_BOX_COLOUR, _SEPARATOR_COLOUR = (0, 255, 255), (255, 255, 255)


def render_preview(
    context: AppContext,
    account: Account,
    import_id: str,
    label_file: str,
    survey_name: str,
    orientation: LabelOrientation,
) -> bytes:
    """Return a JPEG with a row of crops around the first labels of `label_file`, each with its box drawn."""
    storage, survey_images = context.storage, load_survey_images(context, survey_name)
    with (
        open_stored_archive(storage, account, import_id) as labels,
        storage.create_staging_directory() as staging_directory,
    ):
        names = (name for name, entry in labels.entries.items() if str(entry.label_file) == label_file)
        reader = LabeledImageReader(
            labels, dict.fromkeys(labels.classes, DISEASED), survey_images, orientation
        )
        entry_name = next(names, None)
        labeled_image = (
            reader.read_entry(entry_name, storage, staging_directory, None) if entry_name else None
        )
        if labeled_image is None or not labeled_image.objects:
            raise NotFoundError(
                "import_label_not_found", t"{labels.title} has no label in {label_file[:200]!r}."
            )
        path = (
            labeled_image.file.path if labeled_image.file else storage.get_original_path(labeled_image.sha256)
        )
        with open_image(path, label_file) as image_reader:
            crops = [
                _render_crop(image_reader, annotation.box)
                for annotation in labeled_image.objects[:MAX_CROP_COUNT]
            ]
    return encode_jpeg(np.hstack(crops))


def _render_crop(reader: ImageReader, box: Box) -> Pixels:
    window = compute_crop_window(box, ASSUMED_GSD_M)
    pixels = read_padded_window(reader, window, (CROP_SIDE_PX, CROP_SIDE_PX))
    corners = (np.reshape(box, (2, 2)) - window[:2]) * CROP_SIDE_PX / window.width
    top_left, bottom_right = corners.round().astype(int).tolist()
    cv2.rectangle(pixels, top_left, bottom_right, _BOX_COLOUR, 2)
    cv2.rectangle(pixels, (0, 0), (CROP_SIDE_PX - 1, CROP_SIDE_PX - 1), _SEPARATOR_COLOUR, 2)
    return pixels

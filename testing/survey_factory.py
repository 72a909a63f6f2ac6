"""Creates surveys with many trees by inserting rows for a stored image, without running a model."""

import hashlib
import math
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from sqlalchemy import ColumnElement, func, insert, literal, select, update
from sqlalchemy.orm import Session

from testing.image_rows import set_image_georeference
from wiltwatch_app import surveys
from wiltwatch_app.accounts import users
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.jobs import Job, JobFile, Status
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.sample.files import CORNER, CRS
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_app.tiles.derived_files import extend_pyramid
from wiltwatch_app.trees.ingestion import create_views_from_runs
from wiltwatch_app.trees.lifecycle import allocate_tree_numbers
from wiltwatch_app.trees.scheduling import FOOTPRINT_MARGIN_M
from wiltwatch_app.trees.views import Mask, build_box_columns
from wiltwatch_models.core.detection import Box

PHOTO_SIZE = (6000, 4000)
GSD_M = 0.08
CROWN_PX = 44
# The gap between images: large enough that their trees need not wait for linking.
GAP_M = 1.5 * FOOTPRINT_MARGIN_M

_ANGLES = np.linspace(0, 2 * np.pi, 25)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def generate_grid_boxes(size: tuple[int, int], box_count: int) -> list[Box]:
    """Return `box_count` boxes on a jittered grid over the left four fifths of the image."""
    width, height = 0.8 * size[0], size[1]
    column_count = max(1, round(math.sqrt(box_count * width / height)))
    cells = np.array([(index % column_count, index // column_count) for index in range(box_count)]).reshape(
        -1, 2
    )
    jitter = np.random.default_rng(box_count).uniform(0.35, 0.65, cells.shape)
    corners = (cells + jitter) * (
        width / column_count,
        height / math.ceil(max(box_count, 1) / column_count),
    ) - CROWN_PX / 2
    return [(x, y, x + CROWN_PX, y + CROWN_PX) for x, y in corners.round().tolist()]


def add_image_with_trees(
    context: AppContext,
    job: Job,
    image_path: Path,
    size: tuple[int, int],
    boxes: list[Box],
    *,
    plot: tuple[int, int] | None = (0, 0),
    name: str = "stand.jpg",
) -> Image:
    """Add an image with a tree in each of `boxes`.

    `plot` is the image's (column, row) in a grid on the map. With None, the image has no georeference.
    """
    # Trailing bytes give each copy a different hash.
    content = image_path.read_bytes() + f"{job.id} {plot} {name}".encode()
    sha256 = hashlib.sha256(content).hexdigest()
    original_path = context.storage.get_original_path(sha256)
    original_path.parent.mkdir(parents=True, exist_ok=True)
    original_path.write_bytes(content)
    file_columns = {"sha256": sha256, "name": name, "size_bytes": original_path.stat().st_size}
    image = Image(
        survey_id=job.survey_id,
        status=Status.DONE,
        width=size[0],
        height=size[1],
        gsd_m=GSD_M,
        **file_columns,
    )
    if plot:
        east = CORNER[0] + plot[0] * (size[0] * GSD_M + GAP_M)
        north = CORNER[1] - plot[1] * (size[1] * GSD_M + GAP_M)
        transform = (GSD_M, 0, east, 0, -GSD_M, north)
        set_image_georeference(
            image, MapPlacement(width=size[0], height=size[1], crs=CRS, transform=transform)
        )
    run = Run(
        image=image, model_version="generated", gsd_m=GSD_M, finished_at=get_utc_now(), ground=image.footprint
    )
    with context.database.open_transaction() as db:
        db.add(run)
        db.flush()
        image.current_run_id = run.id
        db.add(JobFile(job_id=job.id, image_id=image.id, kind=FileKind.IMAGE, **file_columns))
        scores = np.random.default_rng(image.id).uniform(0.3, 1, len(boxes)).tolist()
        detection_rows = [
            {"run_id": run.id, "score": score, "mask": _make_circle_mask(box)} | build_box_columns(box)
            for box, score in zip(boxes, scores, strict=True)
        ]
        if detection_rows:
            db.execute(insert(Detection), detection_rows)
        create_views_from_runs(db, [run])
        db.refresh(image)
    return image


def write_photo(path: Path) -> None:
    patch = draw_forest(1500, 1000, wilted=12).pixels
    PIL.Image.fromarray(np.tile(patch, (PHOTO_SIZE[1] // 1000, PHOTO_SIZE[0] // 1500, 1))).save(
        path, quality=90
    )


def create_survey_with_trees(
    context: AppContext, photo: Path, tree_count: int, survey_name: str, a_photo: int = 1000
) -> list[Image]:
    """Create a survey from copies of the `write_photo` image, with pyramids.

    `tree_count` is rounded down to a whole number of photos, with `a_photo` trees each.
    """
    storage, job = context.storage, create_finished_job(context, survey_name)
    photo_count, a_photo = max(tree_count // a_photo, 1), min(tree_count, a_photo)
    plots = [divmod(index, math.ceil(math.sqrt(photo_count))) for index in range(photo_count)]
    images = [add_image_with_trees(context, job, photo, PHOTO_SIZE, generate_grid_boxes(PHOTO_SIZE, a_photo))]
    for plot in plots[1:]:
        images.append(add_image_with_trees(context, job, photo, PHOTO_SIZE, [], plot=plot))
        with context.database.open_transaction() as db:
            _copy_trees(db, images[0], images[-1], a_photo)
    extend_pyramid(storage, images[0])
    for image in images[1:]:
        shutil.copytree(
            storage.get_derived_directory(images[0].id),
            storage.get_derived_directory(image.id),
            copy_function=os.link,
        )
    return images


def _copy_trees(db: Session, source_image: Image, target_image: Image, tree_count: int) -> None:
    """Copy trees with INSERT ... SELECT, since the worker's code would take most of a benchmark's time."""

    def copy_rows(
        table: type[Detection | Tree | View], row_filter: ColumnElement[bool], **overrides: Any
    ) -> int:
        """Copy the matching rows, and return the offset of the new ids from the old."""
        columns = {
            column.name: column for column in table.__table__.columns if column.name != "id"
        } | overrides
        select_copies = select(*columns.values()).where(row_filter).order_by(table.id)
        new_ids = db.scalars(
            insert(table).from_select(list(columns), select_copies).returning(table.id)
        ).all()
        return min(new_ids) - db.scalars(select(func.min(table.id)).where(row_filter)).one()

    def build_shifted_columns(table: type[Tree | View]) -> dict[str, Any]:
        assert source_image.west and source_image.south and target_image.west and target_image.south
        lon, lat = (
            table.lon + (target_image.west - source_image.west),
            table.lat + (target_image.south - source_image.south),
        )
        return {"image_id": literal(target_image.id), "lon": lon, "lat": lat}

    tree_numbers = Tree.number + allocate_tree_numbers(db, target_image.survey_id, tree_count).start - 1
    detection_id_offset = copy_rows(
        Detection,
        Detection.run_id == source_image.current_run_id,
        run_id=literal(target_image.current_run_id),
    )
    source_filter = (Tree.survey_id == source_image.survey_id) & (Tree.number <= tree_count)
    tree_id_offset = copy_rows(Tree, source_filter, number=tree_numbers, **build_shifted_columns(Tree))
    foreign_keys = {
        "tree_id": View.tree_id + tree_id_offset,
        "detection_id": View.detection_id + detection_id_offset,
    }
    copy_rows(View, View.image_id == source_image.id, **foreign_keys, **build_shifted_columns(View))
    best_view_update = update(Tree).where(Tree.id == View.tree_id, View.image_id == target_image.id)
    db.execute(
        best_view_update.values(best_view_id=View.id), execution_options={"synchronize_session": False}
    )


def create_finished_job(context: AppContext, survey_name: str) -> Job:
    with context.database.open_transaction() as db:
        account = users.find_account(db, "stand") or users.create_account(db, "stand", Role.STATION)
        survey = surveys.get_or_create_survey(db, survey_name)
        db.add(
            job := Job(
                survey_id=survey.id, account_id=account.id, status=Status.DONE, finished_at=get_utc_now()
            )
        )
    return job


def _make_circle_mask(box: Box) -> Mask:
    ring = (_CIRCLE + 1) * CROWN_PX / 2 + box[:2]
    return {"type": "Polygon", "coordinates": [ring.round(1).tolist()]}

"""Retraining test harness with deterministic fake models, each of which detects patches of given colours."""

import hashlib
from itertools import count

import cv2
import numpy as np
import pytest
import rasterio
import shapely

from testing.deployment import fetch_all_items, submit_job
from tests import model_archives
from tests.split_locations import make_png_in_split
from tests.synthetic_images import RED, make_test_image, write_tiff
from wiltwatch_app.db.models import Origin
from wiltwatch_app.registry import files as model_files
from wiltwatch_app.sample.files import CRS
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.model_card import read_card
from wiltwatch_models.core.source import Window
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_worker import training_process


class ColorPatchModel:
    def __init__(self, card, colors):
        self.card, self.colors = card, colors

    def detect(self, source, gsd_m, block, min_score=None):
        pixels = source.read(Window(0, 0, source.width, source.height), (source.width, source.height))
        color_mask = np.any([(pixels == color).all(axis=2) for color in self.colors], axis=0)
        stats = cv2.connectedComponentsWithStats(color_mask.astype(np.uint8))[2][1:].tolist()
        boxes = [(x, y, x + width, y + height) for x, y, width, height, _ in stats]
        block_boxes = [box for box in boxes if shapely.box(*box).intersects(shapely.box(*block))]
        return [Detection(box, 0.9, shapely.box(*box)) for box in block_boxes]

    def segment_box(self, source, gsd_m, box):
        return shapely.box(*box)


class RetrainingHarness:
    def __init__(self, context, admin, run_tasks, directory):
        self.context, self.api, self.run_tasks, self.directory = context, admin, run_tasks, directory
        self.starter_version = read_card().version
        self.colors_by_version = {self.starter_version: [RED]}
        # The colours that the next trained model detects, and the dataset of each training so far.
        self.next_model_colors, self.training_datasets = [RED], []
        self._counter = count(1)

    def post_json(self, url, **body):
        return self.api.post(url, json=body or None).raise_for_status().json()

    def get_json(self, url):
        return self.api.get(url).raise_for_status().json()

    def load_model(self, directory):
        card = read_card(directory)
        return ColorPatchModel(card, self.colors_by_version[card.version])

    def train_fake_model(self, dataset_directory, base_directory, output_directory, minutes, report_progress):
        dataset = Dataset(dataset_directory)
        self.training_datasets.append(
            {
                split: [dataset.read_example(name) for name in dataset.list_names(split)]
                for split in ("train", "val")
            }
        )
        report_progress(0.5)
        provenance = read_card().provenance.model_copy(
            update={"started_from": read_card(base_directory).version}
        )
        model_archives.write_model(
            output_directory, model_archives.make_model_files(next(self._counter), provenance=provenance)
        )
        self.colors_by_version[read_card(output_directory).version] = self.next_model_colors

    def add_model(self, *colors):
        with (
            self.context.storage.create_staging_directory() as staging,
            self.context.database.open_transaction() as db,
        ):
            directory = model_archives.write_model(
                staging / "model", model_archives.make_model_files(next(self._counter))
            )
            model = model_files.store_model(
                db, self.context.storage, model_files.stage_model(directory), Origin.ADDED
            )
        self.colors_by_version[model.version] = colors
        return model.version

    def submit_image(self, patches, location, survey="North", size=(600, 400), extra_files=(), **fields):
        """Submit and process an image. `patches` maps boxes to colours.

        `location` is a split name, or the top-left corner of a mosaic with a GSD of 0.1 m.
        """
        pixels = make_test_image(*size, boxes=())
        for box, color in patches.items():
            pixels[Window(*box).slices] = color
        if isinstance(location, str):
            content = make_png_in_split(pixels, location)
            file = (f"{hashlib.sha256(content).hexdigest()[:8]}.png", content)
        else:
            transform = rasterio.Affine(0.1, 0, location[0], 0, -0.1, location[1])
            file = write_tiff(
                self.directory / f"{next(self._counter)}.tif", pixels, crs=CRS, transform=transform
            )
        job = submit_job(self.api, [file, *extra_files], survey=survey, **fields)
        self.run_tasks()
        return job["images"][0] | {"survey_id": job["survey_id"], "job_id": job["id"]}

    def get_trees_by_box(self, image):
        """Return the trees of `image`, keyed by their box in it."""
        return {
            tuple(tree["views"][0]["box"]): tree
            for tree in fetch_all_items(self.api, f"/images/{image['id']}/trees")
        }

    def add_verdicts(self, image, decision, *boxes):
        trees = self.get_trees_by_box(image)
        for box in boxes or trees:
            self.post_json(f"/trees/{trees[box]['id']}/verdicts", decision=decision)

    def add_checked_area(self, image, box=(0, 0, 5000, 5000)):
        self.post_json(f"/images/{image['id']}/checked-areas", box=box)

    def add_confirmed_trees(self, tree_count, location="train", **options):
        image = self.submit_image(
            {(20 + 45 * index, 50, 50 + 45 * index, 80): RED for index in range(tree_count)},
            location,
            **options,
        )
        self.add_verdicts(image, "confirmed")
        return image

    def run_next_training(self):
        """Claim and run one training in the test process, in place of a worker's slot and subprocess."""
        claimed_training = trainings.claim_training(self.context, has_torch=True)
        training_process.run_training(self.context, claimed_training)
        return self.get_json(f"/trainings/{claimed_training.id}")

    def retrain_model(self):
        self.post_json("/trainings")
        return self.run_next_training()["model_version"]

    def compare_model(self, version):
        self.post_json(f"/models/{version}/comparison")
        self.run_next_training()
        return self.get_json(f"/models/{version}/comparison")


@pytest.fixture
def harness(context, admin_client, run_tasks, tmp_path, monkeypatch):
    instance = RetrainingHarness(context, admin_client, run_tasks, tmp_path)
    monkeypatch.setattr("wiltwatch_worker.handlers.images.get_cached_model", instance.load_model)
    monkeypatch.setattr("wiltwatch_models.inference.model.Model.load", instance.load_model)
    monkeypatch.setattr(training_process, "train_model", instance.train_fake_model)
    monkeypatch.setattr(model_files, "run_smoke_test", lambda directory: None)
    return instance

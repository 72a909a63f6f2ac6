"""A survey that is searched through the API by a fake model with scripted detections."""

from itertools import count

import numpy as np
import rasterio
import shapely

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import make_test_image, write_tiff
from wiltwatch_models.core.detection import Detection

IMAGE_PX, CELL_PX, GSD_M = 600, 50, 0.1
PINE, ROOF, SOIL = range(3)


def get_cell_box(index, size_px=30):
    """Return the box in cell `index` of a grid with 12 columns."""
    row, column = divmod(index, IMAGE_PX // CELL_PX)
    x0, y0 = column * CELL_PX + 10, row * CELL_PX + 10
    return x0, y0, x0 + size_px, y0 + size_px


def make_detection(index, score, appearance=None, stage=None, size_px=30):
    """Return a detection in cell `index`. Embeddings of one `appearance` form a noisy cluster."""
    embedding = None
    if appearance is not None:
        embedding = np.eye(128)[appearance] + np.random.default_rng(index).normal(0, 0.04, 128)
        embedding = (embedding / np.linalg.norm(embedding)).astype(np.float32)
    box = get_cell_box(index, size_px)
    outline = shapely.box(*box).centroid.buffer(size_px / 2)
    return Detection(box, score, outline, stage=stage, embedding=embedding)


class ScriptedSurvey:
    def __init__(self, client, run_tasks, model, directory):
        self.client, self.run_tasks, self.model, self.directory = client, run_tasks, model, directory
        model.card.threshold = 0.3
        self._image_numbers = count(1)

    def script_detections(self, detections):
        def detect(source, gsd_m, block, min_score):
            source.read(block, (8, 8))
            # An image of unknown resolution is also searched at finer ones.
            return [item for item in detections if item.score >= min_score and gsd_m >= 0.08]

        self.model.detect = detect

    def add_image(self, detections, east_m=0, is_georeferenced=True):
        """Submit and search a 60 m mosaic in which the model finds `detections`. Return the job."""
        self.script_detections(detections)
        number = next(self._image_numbers)
        pixels = make_test_image(IMAGE_PX, IMAGE_PX, boxes=[(0, 0, number, 1)])
        transform = rasterio.Affine(GSD_M, 0, 284_000 + east_m, 0, -GSD_M, 4_007_000)
        profile = {"crs": "EPSG:32651", "transform": transform} if is_georeferenced else {}
        job = submit_job(
            self.client, [write_tiff(self.directory / f"{number}.tif", pixels, **profile)], survey="S"
        )
        self.run_tasks()
        self.id, self.url = job["survey_id"], f"/surveys/{job['survey_id']}"
        return job

    def get_json(self, path):
        return self.client.get(self.url + path).raise_for_status().json()

    def get_trees_by_cell(self, query=""):
        return {
            get_cell_index(tree): tree
            for tree in fetch_all_items(self.client, f"{self.url}/tree-cards?{query}")
        }

    def list_queue_cells(self, **body):
        response = self.client.post(f"{self.url}/hand-outs", json={"limit": 100} | body)
        return [get_cell_index(tree) for tree in response.raise_for_status().json()["items"]]

    def decide_cells(self, cells, decision, **fields):
        trees = self.get_trees_by_cell()
        for cell in cells:
            body = {"decision": decision} | fields
            self.client.post(f"/trees/{trees[cell]['id']}/verdicts", json=body).raise_for_status()


def get_cell_index(tree):
    x0, y0, _, _ = tree["views"][0]["box"]
    return int(y0 // CELL_PX * (IMAGE_PX // CELL_PX) + x0 // CELL_PX)

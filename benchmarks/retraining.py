"""Measure how review and retraining improve a model that was not trained on the site.

python -m benchmarks.retraining VOC_DIR --model DIR [--minutes 10] [--trees 20 40 80]

The train and val tiles are uploaded to a running server, and reviewed through its API from their labels.
Each measurement retrains the initial model on the tiles reviewed so far. The test tiles are never uploaded.
"""

import argparse
import io
import os
import random
import sys
import time
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import numpy as np
import PIL.Image
import rasterio.features
import shapely
from shapely.geometry import mapping, shape

from testing.deployment import Deployment, Json, fetch_all_items, submit_job, wait_for_job
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.core.detection import DISEASED, Box
from wiltwatch_models.core.model_card import Metrics
from wiltwatch_models.core.source import Window
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.datasets.voc import MASK_DISEASED
from wiltwatch_models.evaluation.metrics import evaluate_model
from wiltwatch_models.inference.model import Model


def get_crown_boxes(example: Example) -> list[Box]:
    return [annotation.box for annotation in example.objects if annotation.label == DISEASED]


def encode_upload_file(example: Example) -> tuple[str, bytes]:
    buffer = io.BytesIO()
    PIL.Image.fromarray(example.pixels).save(buffer, "PNG")
    return f"{example.name}.png", buffer.getvalue()


def extract_outline(example: Example, box: Box) -> Json | None:
    if example.mask is None:
        return None
    box_mask = np.zeros(example.mask.shape, bool)
    box_mask[Window(*map(round, box)).slices] = True
    crown_mask = box_mask & (example.mask == MASK_DISEASED)
    polygons = [
        shape(geometry) for geometry, _ in rasterio.features.shapes(crown_mask.astype(np.uint8), crown_mask)
    ]
    return dict(mapping(shapely.union_all(polygons))) if polygons else None


def review_image(client: httpx2.Client, image_id: int, example: Example) -> int:
    """Post a verdict for each tree and an outline for each true crown, and mark the tile as checked.

    Returns the number of rejected trees.
    """

    def post_json(url: str, **body: object) -> None:
        client.post(url, json=body).raise_for_status()

    crowns, url = get_crown_boxes(example), f"/images/{image_id}"
    trees = fetch_all_items(client, f"{url}/trees")
    boxes = [tree["views"][0]["box"] for tree in trees]
    tree_index_by_crown = match_boxes(crowns, boxes)
    for index, box in enumerate(crowns):
        crown = {"box": box, "mask": extract_outline(example, box)}
        if index in tree_index_by_crown:
            post_json(f"/trees/{trees[tree_index_by_crown[index]]['id']}/verdicts", decision="confirmed")
            post_json(
                f"/trees/{trees[tree_index_by_crown[index]]['id']}/corrections", image_id=image_id, **crown
            )
        else:
            post_json(f"{url}/trees", **crown)
    for index in set(range(len(trees))) - set(tree_index_by_crown.values()):
        reason = "duplicate" if match_boxes([boxes[index]], crowns) else "other"
        post_json(f"/trees/{trees[index]['id']}/verdicts", decision="rejected", reason=reason)
    post_json(f"{url}/checked-areas", box=[0, 0, *example.pixels.shape[1::-1]])
    return len(trees) - len(tree_index_by_crown)


def retrain_model(client: httpx2.Client, minutes: float, output_directory: Path) -> Path:
    """Run a training, download the candidate model through the API and return its directory."""
    response = client.post("/trainings", json={"minutes": minutes})
    if not response.is_success:
        sys.exit(response.json()["detail"])
    training = response.json()
    while not training["finished_at"]:
        time.sleep(2)
        training = client.get(f"/trainings/{training['id']}").raise_for_status().json()
    if training["status"] != "done":
        sys.exit(f"The training failed: {training['error']}")
    version: str = training["model_version"]
    zipfile.ZipFile(io.BytesIO(client.get(f"/models/{version}/files").raise_for_status().content)).extractall(
        output_directory
    )
    return output_directory / version


def format_table_row(counts: str, metrics: Metrics, error_reduction: str) -> str:
    metric_cells = " | ".join(
        "" if value is None else f"{value:.3f}"
        for value in (metrics.ap50, metrics.recall, metrics.precision, metrics.iou)
    )
    return f"| {counts} | {metric_cells} | {error_reduction} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a VOC directory with train, val and test splits")
    parser.add_argument("--model", type=Path, required=True, help="a model that was not trained on it")
    parser.add_argument("--minutes", type=float, default=10, help="training time with all tiles reviewed")
    parser.add_argument("--trees", type=int, nargs="*", default=[], help="earlier points, in confirmed trees")
    parser.add_argument(
        "--point-minutes", type=float, help="training time at those points; by default --minutes"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the order in which tiles are reviewed")
    options = parser.parse_args()

    dataset = Dataset(options.data)
    pending_examples = [
        dataset.read_example(name) for split in ("train", "val") for name in dataset.list_names(split)
    ]
    random.Random(options.seed).shuffle(pending_examples)
    total_crown_count = sum(len(get_crown_boxes(example)) for example in pending_examples)
    initial_metrics = evaluate_model(Model.load(options.model), dataset, "test")
    if initial_metrics.ap50 is None:
        sys.exit("The test split has no crowns.")
    print(
        f"{os.process_cpu_count()} cores; {initial_metrics.crowns} crowns in {initial_metrics.images} "
        "test tiles\n"
    )
    print("| Confirmed | Rejected | Learned from | Minutes | In all, s ", end="")
    print("| AP50 | Recall | Precision | Mask IoU | Shortfall removed |", "|---" * 10 + "|", sep="\n")
    print(format_table_row("0 | 0 | 0 | | ", initial_metrics, ""), flush=True)

    with (
        TemporaryDirectory() as temporary_directory,
        Deployment(Path(temporary_directory), model_dir=options.model.resolve()) as server,
    ):
        client = server.create_client("admin")
        job = wait_for_job(
            client,
            submit_job(
                client,
                map(encode_upload_file, pending_examples),
                survey=dataset.name,
                gsd=pending_examples[0].gsd_m,
            ),
        )
        image_ids = {image["name"]: image["id"] for image in job["images"]}
        confirmed_count = rejected_count = 0
        for target_count in [*sorted(count for count in options.trees if count < total_crown_count), np.inf]:
            while pending_examples and confirmed_count < target_count:
                example = pending_examples.pop()
                rejected_count += review_image(client, image_ids[f"{example.name}.png"], example)
                confirmed_count += len(get_crown_boxes(example))
            minutes = (pending_examples and options.point_minutes) or options.minutes
            training_tree_count, start_time = (
                client.get("/training-readiness").json()["training_trees"],
                time.monotonic(),
            )
            candidate_directory = retrain_model(client, minutes, Path(temporary_directory))
            counts = (
                f"{confirmed_count} | {rejected_count} | {training_tree_count} | {minutes:g} | "
                f"{time.monotonic() - start_time:.0f}"
            )
            retrained_metrics = evaluate_model(Model.load(candidate_directory), dataset, "test")
            error_reduction = ((retrained_metrics.ap50 or 0) - initial_metrics.ap50) / (
                1 - initial_metrics.ap50
            )
            print(format_table_row(counts, retrained_metrics, f"{error_reduction:.0%}"), flush=True)


if __name__ == "__main__":
    main()

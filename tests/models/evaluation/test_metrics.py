import numpy as np
import pytest
import shapely
from bs4 import BeautifulSoup
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.source import ArraySource
from wiltwatch_models.core.variants import Variant
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.datasets.voc import VocObject
from wiltwatch_models.evaluation.evaluators import DetectionEvaluator
from wiltwatch_models.evaluation.metrics import MatchResult, compute_metrics, evaluate_model, match_detections
from wiltwatch_models.evaluation.report.page import render_report
from wiltwatch_models.evaluation.single_network import run_segmenter_only
from wiltwatch_models.training.calibration import choose_threshold


def compute_coco_ap50(examples, detections):
    def make_coco_entry(image_id, box, **extra_fields):
        x0, y0, x1, y1 = box
        return {"image_id": image_id, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0], **extra_fields}

    boxes = [
        (image_index, item.box) for image_index, example in enumerate(examples) for item in example.objects
    ]
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image_index} for image_index in range(len(examples))],
        "categories": [{"id": 1}],
        "annotations": [
            make_coco_entry(image_index, box, id=i, area=1, iscrowd=0)
            for i, (image_index, box) in enumerate(boxes, 1)
        ],
    }
    ground_truth.createIndex()
    predictions = [
        make_coco_entry(image_index, detection.box, score=detection.score)
        for image_index, image in enumerate(detections)
        for detection in image
    ]
    coco = COCOeval(ground_truth, ground_truth.loadRes(predictions), "bbox")
    coco.params.maxDets = [1000]
    coco.evaluate()
    coco.accumulate()
    return coco.eval["precision"][0, :, 0, 0, 0].mean()


@pytest.mark.parametrize("name", ["laoshan", "pdt"])
def test_compute_ap_matches_pycocotools(starter_model, real_data_directory, name):
    dataset = Dataset(real_data_directory / name, gsd_m=0.08)
    examples = [dataset.read_example(image) for image in dataset.list_names("val")]
    detections = [
        starter_model.detect(ArraySource(example.pixels), 0.08, min_score=0) for example in examples
    ]
    assert evaluate_model(starter_model, dataset, "val").ap50 == pytest.approx(
        compute_coco_ap50(examples, detections), abs=1e-9
    )


def make_example(objects, mask=None):
    return Example("tile", np.zeros((100, 100, 3), np.uint8), objects, mask, gsd_m=1.0)


def test_match_detections_counts_duplicate_and_lookalike_as_false_positives():
    objects = [
        VocObject("diseased", (0, 0, 10, 10)),
        VocObject("diseased", (20, 0, 30, 10)),
        VocObject("lookalike", (40, 0, 50, 10)),
        VocObject("diseased", (60, 0, 70, 10), difficult=True),
    ]
    boxes = [(0, 0, 10, 10), (1, 0, 11, 10), (40, 0, 50, 10), (60, 0, 70, 10)]
    metrics = compute_metrics(
        [match_detections([Detection(box, 0.9, None) for box in boxes], make_example(objects))], 0.5
    )
    assert (metrics.recall, metrics.precision, metrics.false_alarms_per_ha) == (1 / 2, 1 / 3, 2)


def test_compute_metrics_ignores_void_pixels_and_masks_below_threshold():
    mask = np.zeros((100, 100), np.uint8)
    mask[:10, :10], mask[:10, 12:15] = 1, 255
    detections = [
        Detection(box, score, shapely.box(*box))
        for box, score in [((5, 0, 15, 10), 0.9), ((0, 0, 5, 50), 0.1)]
    ]
    metrics = compute_metrics([match_detections(detections, make_example([], mask))], 0.5)
    assert (metrics.iou, metrics.f1) == (50 / 120, 100 / 170)
    assert (metrics.pixel_precision, metrics.pixel_recall) == (50 / 70, 50 / 100)


def test_choose_threshold_limits_false_positives_on_background():
    forest_result = MatchResult(3, 1, np.array([0.9, 0.6, 0.3]), np.array([True, True, True]), None)
    background_result = MatchResult(0, 4, np.array([0.5, 0.445, 0.4]), np.zeros(3, bool), None)
    assert choose_threshold([[forest_result]]) <= 0.3
    assert choose_threshold([[forest_result], [background_result]]) == 0.45


def test_compute_metrics_counts_misses_by_size_at_paper_threshold():
    boxes = [(0, 0, 32, 32), (40, 0, 73, 33), (0, 40, 50, 90), (0, 0, 96, 96)]
    detections = [
        Detection(boxes[1], 0.5, None),
        Detection(boxes[2], 0.49, None),
        Detection((90, 90, 99, 99), 1, None),
    ]
    metrics = compute_metrics(
        [match_detections(detections, make_example([VocObject("diseased", box) for box in boxes]))], 0.3
    )
    assert (metrics.recall, metrics.recall_at_half, metrics.false_alarms_per_km2) == (0.5, 0.25, 100)
    counts = {size: (misses.missed, misses.crowns) for size, misses in metrics.misses_by_size.items()}
    assert counts == {"small": (1, 1), "medium": (1, 2), "large": (1, 1)}


def test_run_segmenter_only_handles_arbitrary_size_and_gsd():
    def segment_red_pixels(crops):
        return [crops[..., 0] - 127.5]

    pixels = np.zeros((150, 333, 3), np.uint8)
    pixels[40:, 100:300, 0] = 255
    architecture = Variant(crop_px=96).build_architecture(PRESETS["paper"])
    predicted_mask = (
        run_segmenter_only(segment_red_pixels, architecture, Example("tile", pixels, [], None, gsd_m=0.04))
        > 0.5
    )
    assert (predicted_mask != (pixels[..., 0] > 0)).mean() < 0.01


def test_render_report_sorts_errors_and_escapes_names(voc_dataset_factory):
    def predict_fixed_boxes(example):
        boxes = {0.7: (0, 0, 20, 20), 0.9: (150, 100, 190, 140), 0.2: (60, 40, 120, 100)}
        return [Detection(box, score, shapely.box(*box)) for score, box in boxes.items()]

    dataset, evaluator = (
        Dataset(voc_dataset_factory(names=["<b>"])),
        DetectionEvaluator("Model", 0.5, predict_fixed_boxes, has_outlines=True),
    )
    html = BeautifulSoup(
        render_report(evaluator, dataset, "train", evaluator.evaluate_split(dataset, "train")), "html.parser"
    )
    error_pixel_count = int((dataset.read_example("<b>").mask == 1).sum()) + 20**2 + 40**2
    captions = [image.find_next("figcaption").text for image in html.find_all("img")]
    assert captions == [
        "<b>: score 0.90",
        "<b>: score 0.70",
        "<b>: score 0.20",
        f"<b>: {error_pixel_count:,} px",
    ]
    assert len(html.find_all("polyline")) == 5

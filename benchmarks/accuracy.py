"""Measure a model's accuracy on the test splits, with a resolution of 8 cm and with none.

python -m benchmarks.accuracy DATA_DIRECTORY [--model DIRECTORY] [--perturb]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from wiltwatch_models.core.source import ASSUMED_GSD_M, resample_image
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.evaluation.metrics import compute_metrics, evaluate_image, evaluate_model
from wiltwatch_models.inference.model import Model

DATASET_NAMES = ("masson", "masson-frames", "laoshan", "pdt", "discoloured", "lookalikes")
# (brightness factor, scale factor) by name.
PERTURBATIONS = {"darker": (0.7, 1), "brighter": (1.3, 1), "smaller": (1, 0.7), "larger": (1, 2)}


def perturb_example(example: Example, brightness: float, scale: float) -> Example:
    """Change the exposure and the pixel size. The model is told the new resolution."""
    height, width = example.pixels.shape[:2]
    size = round(width * scale), round(height * scale)
    pixels = resample_image(np.asarray(cv2.convertScaleAbs(example.pixels, alpha=brightness), np.uint8), size)
    factors = np.tile(np.divide(size, (width, height)), 2)
    objects = [
        replace(voc_object, box=tuple((factors * voc_object.box).tolist())) for voc_object in example.objects
    ]
    return Example(example.name, pixels, objects, None, example.gsd_m / scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory that contains the public data sets")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--perturb", action="store_true", help="also change the brightness and the scale")
    options = parser.parse_args()
    model = Model.load(options.model)
    for name in DATASET_NAMES:
        for gsd_m in (None,) if name == "masson-frames" else (ASSUMED_GSD_M, None):
            dataset = Dataset(options.data_directory / name, gsd_m)
            metrics = evaluate_model(model, dataset, "test")
            print(name, f"gsd={gsd_m}", metrics.model_dump_json(exclude_none=True), flush=True)
            for perturbation, factors in PERTURBATIONS.items():
                if options.perturb and gsd_m and metrics.crowns:
                    examples = map(dataset.read_example, dataset.list_names("test"))
                    results = [
                        evaluate_image(model, perturb_example(example, *factors)) for example in examples
                    ]
                    print(f"  {perturbation}: AP50 {compute_metrics(results, metrics.threshold).ap50:.3f}")


if __name__ == "__main__":
    main()

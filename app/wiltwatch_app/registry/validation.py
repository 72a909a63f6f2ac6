"""Smoke test of both networks of the model in the working directory. Failure prints the error and exits 1."""

import sys
from pathlib import Path

import numpy as np

from wiltwatch_models.core.model_card import read_card
from wiltwatch_models.core.source import ASSUMED_GSD_M, ArraySource
from wiltwatch_models.inference.engines.onnx_engine import OnnxEngine
from wiltwatch_models.inference.model import Model

IMAGE_SIZE_PX = 256


def main() -> None:
    try:
        card = read_card(Path())
        # Always test the ONNX graphs, which machines without a GPU run, whichever engine is available here.
        model = Model(card, OnnxEngine(Path(), int8=card.tuning.int8))
        source = ArraySource(np.full((IMAGE_SIZE_PX, IMAGE_SIZE_PX, 3), 128, np.uint8))
        model.detect(source, ASSUMED_GSD_M)
        model.segment_box(source, ASSUMED_GSD_M, (100, 100, 150, 150))
    except Exception as error:  # ONNX Runtime's errors share no other base.
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()

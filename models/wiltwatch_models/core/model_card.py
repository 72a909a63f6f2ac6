"""The files of a model directory, and the model card with its inference settings and provenance."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError, computed_field

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.detection import LABELS
from wiltwatch_models.core.errors import ModelError

STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
DETECTOR_FILE = "detector.onnx"
INT8_DETECTOR_FILE = "detector.int8.onnx"
SEGMENTER_FILE = "segmenter.onnx"
REQUIRED_FILES = (CARD_FILE, WEIGHTS_FILE, DETECTOR_FILE, SEGMENTER_FILE)


class Provenance(BaseModel):
    """How the weights were made."""

    training_tiles: dict[str, int]
    steps: int
    seed: int
    started_from: str | None = None


class PixelMetrics(BaseModel):
    """How well diseased pixels are told from the rest, pooled over whole images."""

    iou: float | None = None
    f1: float | None = None
    pixel_precision: float | None = None
    pixel_recall: float | None = None


class Misses(BaseModel):
    missed: int
    crowns: int


class Metrics(PixelMetrics):
    """Accuracy on one split of one data set. A measure is None where the data cannot give it."""

    images: int
    crowns: int
    threshold: float
    ap50: float | None
    recall: float | None
    precision: float | None
    false_alarms_per_ha: float
    # The first paper's measures, which are taken at a score of 0.5 whatever the threshold.
    recall_at_half: float | None = None
    misses_by_size: dict[str, Misses] = {}
    # At an IoU of 0.25, which is enough for a reviewer to find the tree.
    ap25: float | None = None
    recall_at_iou25: float | None = None
    # Of the crowns labelled yellowing, difficult ones included, at an IoU of 0.25.
    yellowing_recall: float | None = None
    # Of the crowns labelled red or grey that were found, the fraction that was given that stage.
    red_grey_accuracy: float | None = None
    # The expected calibration error of the scores, in ten bins, against a match at an IoU of 0.25.
    calibration_error: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def false_alarms_per_km2(self) -> float:
        return 100 * self.false_alarms_per_ha


class Tuning(BaseModel):
    """Inference optimizations whose accuracy loss on the val splits is negligible."""

    # The CPU runs the detector in 8-bit integers.
    int8: bool = False
    # Skip the segmenter for a box that needs more log odds than this from its crop to reach the threshold.
    most_evidence: float | None = Field(default=None, ge=0)


class Calibration(BaseModel):
    """Platt scaling: a detection's probability is sigmoid(`scale` * log odds + `bias`)."""

    scale: float = Field(default=1, gt=0, allow_inf_nan=False)
    bias: float = Field(default=0, allow_inf_nan=False)


class ModelCard(BaseModel):
    # Format 2 adds `calibration`, and the segmenter's outputs after the first two.
    format: Literal[1, 2] = 1
    version: str = Field(max_length=64)
    architecture: Architecture
    labels: tuple[str, ...] = LABELS
    # Minimum detector score for a box to be verified and segmented by the segmenter.
    candidate_threshold: float = Field(default=0.25, ge=0, le=1)
    # The serving threshold, applied to the combined score of the two networks.
    threshold: float = Field(default=0.4, ge=0, le=1)
    calibration: Calibration = Calibration()
    tuning: Tuning = Tuning()
    provenance: Provenance
    validation: dict[str, Metrics] = {}


def read_card(model_directory: Path | None = None, *, allow_baselines: bool = False) -> ModelCard:
    """Read the card in `model_directory` (default: the starter model).

    Raises `ModelError` for a model that cannot be served, unless `allow_baselines` is set.
    """
    path = (model_directory or STARTER_DIRECTORY) / CARD_FILE
    try:
        card = ModelCard.model_validate_json(path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        raise ModelError(
            "model_card_missing",
            t"{path.parent} is not a model: it has no {CARD_FILE}. Give a folder from `wiltwatch train`.",
        ) from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        cause = first_error["msg"]
        raise ModelError(
            "model_card_invalid", t"{path} is not a model card that can be used ({location}: {cause})."
        ) from error
    if not (allow_baselines or card.architecture.is_servable):
        network = card.architecture.detector.network
        raise ModelError(
            "model_is_baseline",
            t"{path.parent} holds a {network} baseline, which is only for `wiltwatch evaluate`. Train with "
            t"`--detector fcos` for a model that can be served.",
        )
    return card


def write_card(card: ModelCard, model_directory: Path) -> None:
    (model_directory / CARD_FILE).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")

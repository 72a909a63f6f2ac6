"""One shared test for every architecture, at a reduced size."""

from functools import partial
from typing import get_args

import numpy as np
import pytest
import torch
from safetensors.torch import save_model

from wiltwatch_models.core.architecture import PRESETS, Architecture, SegmenterName
from wiltwatch_models.core.model_card import (
    DETECTOR_FILE,
    SEGMENTER_FILE,
    WEIGHTS_FILE,
    ModelCard,
    Provenance,
)
from wiltwatch_models.core.variants import VGG_SEGMENTERS, Variant
from wiltwatch_models.datasets.dataset import Example
from wiltwatch_models.evaluation.single_network import run_detector_only, run_segmenter_only
from wiltwatch_models.inference.engines.onnx_engine import onnxruntime
from wiltwatch_models.networks.baselines import Baseline
from wiltwatch_models.networks.two_stage import (
    ServedDetector,
    ServedSegmenter,
    TwoStageNetwork,
    load_networks,
    run_network,
)
from wiltwatch_models.training.export import write_detector, write_segmenter

SMALL_OPTIONS = {"backbone": "test_resnet", "width": 16}
BASE_ARCHITECTURE = Variant(crop_px=64, **SMALL_OPTIONS).build_architecture(PRESETS["paper"])


def reduce_depth(architecture):
    """Remove repeated layers, which slow down the export and add no coverage."""
    fields = architecture.model_dump()
    fields["detector"]["head_depth"] = 1
    if fields["segmenter"].get("network") in VGG_SEGMENTERS:
        fields["segmenter"]["backbone"] = "vgg11"
    return Architecture(**fields)


def make_architecture_case(part, base=BASE_ARCHITECTURE, **options):
    return part, reduce_depth(Variant(**options).build_architecture(base, (part,)))


CASES = {
    "compact detector": make_architecture_case("detector", PRESETS["compact"], **SMALL_OPTIONS),
    "compact segmenter": make_architecture_case("segmenter", PRESETS["compact"], **SMALL_OPTIONS),
    "fcos": make_architecture_case("detector", detector="fcos", gmca=False, **SMALL_OPTIONS),
    "fcos with GMCA": make_architecture_case("detector", detector="fcos", **SMALL_OPTIONS),
    "faster-rcnn": make_architecture_case("detector", detector="faster-rcnn", **SMALL_OPTIONS),
    "faster-rcnn with GMCA": make_architecture_case(
        "detector", detector="faster-rcnn", gmca=True, **SMALL_OPTIONS
    ),
    "retinanet": make_architecture_case("detector", detector="retinanet", **SMALL_OPTIONS),
    **{
        name: make_architecture_case(
            "segmenter", segmenter=name, crop_px=64, **({} if name in VGG_SEGMENTERS else SMALL_OPTIONS)
        )
        for name in get_args(SegmenterName)
    },
}


def make_random_pixels(*shape):
    return np.random.default_rng(0).integers(0, 255, shape, np.uint8)


def compute_test_loss(network, pixels):
    if isinstance(network, Baseline):
        # A box for each level of the pyramid.
        boxes = torch.tensor([[0, 0, side, side] for side in (30.0, 120, 250, 460)])
        return network.compute_loss(
            torch.from_numpy(make_random_pixels(1, 480, 480, 3)), [boxes], [torch.tensor([0, 1, 0, 1])]
        )
    outputs = [output for output in network(torch.from_numpy(pixels)) if isinstance(output, torch.Tensor)]
    return sum(output.square().mean() for output in outputs if output.requires_grad)


@pytest.mark.parametrize("name", CASES)
def test_network_backpropagates_reloads_and_exports(name, tmp_path):
    part, architecture = CASES[name]
    torch.manual_seed(0)
    networks = TwoStageNetwork(architecture)
    network, is_detector = networks.get_submodule(part), part == "detector"
    served_class = ServedDetector if is_detector else ServedSegmenter
    pixels = make_random_pixels(3, 96, 160, 3) if is_detector else make_random_pixels(3, 64, 64, 4)
    with torch.no_grad():
        # Residual branches are zero-initialized, which would hide errors in them.
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter += torch.rand_like(parameter) / 2
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1

    if name == "retinanet":
        # Untrained, all its scores are below its own score threshold.
        network.body.head.classification_head.cls_logits.bias.data.zero_()

    compute_test_loss(network, pixels).backward()
    assert [
        key for key, weights in network.named_parameters() if weights.grad is None or not weights.grad.any()
    ] == []

    outputs = run_network(served_class(networks.eval()), pixels)
    assert outputs[0].std() > 0
    save_model(networks, tmp_path / WEIGHTS_FILE)
    for loaded, output in zip(
        run_network(served_class(load_networks(tmp_path, architecture)), pixels), outputs, strict=True
    ):
        assert np.array_equal(loaded, output)

    odd_sized_example = Example("odd", make_random_pixels(37, 75, 3), [], None, architecture.gsd_m)
    if is_detector:
        provenance = Provenance(training_tiles={}, steps=0, seed=0)
        card = ModelCard(version="", architecture=architecture, provenance=provenance)
        boxes = np.array(
            [
                detection.box
                for detection in run_detector_only(
                    partial(run_network, served_class(networks)), card, odd_sized_example
                )
            ]
        )
        assert len(boxes) and (boxes >= 0).all() and (boxes <= (75, 37, 75, 37)).all()
    else:
        assert run_segmenter_only(
            partial(run_network, served_class(networks)), architecture, odd_sized_example
        ).shape == (37, 75)
        if name in get_args(SegmenterName):
            assert run_network(network, odd_sized_example.pixels[None])[0].shape == (1, 37, 75)

    if architecture.is_servable:
        (write_detector if is_detector else write_segmenter)(networks, architecture, tmp_path)
        session = onnxruntime.InferenceSession(tmp_path / (DETECTOR_FILE if is_detector else SEGMENTER_FILE))
        for exported, output in zip(session.run(None, {"pixels": pixels}), outputs, strict=True):
            is_close = np.isclose(exported, output, rtol=1e-3, atol=1e-3)
            # Where two values nearly tie, rounding changes SegNet's pooling index.
            assert is_close.mean() > 0.9 if name == "segnet" else is_close.all()


@pytest.mark.parametrize(("name", "published"), [("fcn-8s", 15_305_667), ("denseaspp", 27_161_537)])
def test_segmenter_parameter_count_matches_paper(name, published):
    with torch.device("meta"):
        segmenter = TwoStageNetwork(
            Variant(segmenter=name).build_architecture(BASE_ARCHITECTURE, ("segmenter",))
        ).segmenter
    assert sum(p.numel() for p in segmenter.parameters()) == pytest.approx(published, rel=0.005)

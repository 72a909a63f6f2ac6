"""The torch pipeline against ONNX Runtime, from files to outlines: on the CPU, and on CUDA if present."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from wiltwatch_app.imagery import photo
from wiltwatch_app.imagery.batch_detection import collect_batch, detect_batch
from wiltwatch_app.imagery.georeferencing import MetadataOverrides
from wiltwatch_app.imagery.gpu_check import measure_agreement
from wiltwatch_app.imagery.inference import detect_in_window
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, read_card
from wiltwatch_models.core.source import Window
from wiltwatch_models.inference import tiling
from wiltwatch_models.inference.engines import torch_jpeg
from wiltwatch_models.inference.engines.factory import open_cpu_engine
from wiltwatch_models.inference.engines.torch_pipeline import TorchPipeline
from wiltwatch_models.inference.model import Model

CARD = read_card()
pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding capabilities")
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def pipeline(device):
    return TorchPipeline(STARTER_DIRECTORY, CARD.architecture, device)


@pytest.fixture(scope="module")
def engine():
    return open_cpu_engine(STARTER_DIRECTORY)


@pytest.fixture(scope="module")
def forest():
    return Image.fromarray(draw_forest(610, 450, wilted=5).pixels)


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **{"quality": 92, "subsampling": 1} | options)
    return buffer.getvalue()


def detect_in_bytes(model, data, directory, gsd_m=0.08):
    (directory / "photo.jpg").write_bytes(data)
    batch = collect_batch([directory / "photo.jpg"], MetadataOverrides(gsd_m=gsd_m))
    (result,) = detect_batch(model, batch, directory)
    return result


def assert_results_agree(expected, actual):
    agreement = measure_agreement([expected.detections], [actual.detections], CARD.threshold)
    assert agreement.matched_count >= 3
    assert agreement.unmatched_count == 0
    assert agreement.median_score_difference < 0.01
    assert agreement.median_mask_iou > 0.95


def raise_out_of_memory(*_args, **_kwargs):
    raise torch.OutOfMemoryError("CUDA out of memory.\nSee the documentation.")


@pytest.mark.parametrize("scale", [1, 2.7])
def test_detect_matches_onnx_without_decoding_on_host(pipeline, engine, forest, tmp_path, monkeypatch, scale):
    monkeypatch.setattr(tiling, "CORE_PX", 512)
    data = encode_image(forest.resize((round(forest.width * scale), round(forest.height * scale))))
    expected = detect_in_bytes(Model(CARD, engine), data, tmp_path, 0.08 / scale)
    monkeypatch.setattr(photo, "decode_jpeg", None)
    model = Model(CARD, engine, lambda: pipeline)
    assert_results_agree(expected, detect_in_bytes(model, data, tmp_path, 0.08 / scale))
    assert model.uses_gpu


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {"image_format": "PNG"}), ("RGB", {"progressive": True}), ("CMYK", {})]
)
def test_detect_decodes_other_formats_on_host(pipeline, engine, forest, tmp_path, monkeypatch, mode, options):
    data, device_calls = encode_image(forest.convert(mode), **options), []
    monkeypatch.setattr(torch_jpeg, "decode_jpeg", lambda *args: device_calls.append(args))
    model = Model(CARD, engine, lambda: pipeline)
    assert_results_agree(
        detect_in_bytes(Model(CARD, engine), data, tmp_path), detect_in_bytes(model, data, tmp_path)
    )
    assert model.uses_gpu
    assert not device_calls


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_pixels_applies_exif_orientation(pipeline, forest, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (path := tmp_path / "photo.jpg").write_bytes(encode_image(forest, exif=exif))
    window, size = Window(30, 50, 430, 350), (150, 112)
    with open_image(path, path.name) as reader:
        expected = reader.read(window, size)
        actual = np.asarray(pipeline.read_pixels(reader, window, size))
    assert np.abs(actual.astype(int) - expected).mean() < 2


@pytest.mark.parametrize("padding_bytes", [0, 5000])
def test_detect_reports_truncated_jpeg_as_on_cpu(pipeline, engine, forest, tmp_path, padding_bytes):
    data = encode_image(forest)[:20_000] + bytes(padding_bytes)
    model = Model(CARD, engine, lambda: pipeline)
    result = detect_in_bytes(model, data, tmp_path)
    assert "photo.jpg is damaged" in result.error
    assert result == detect_in_bytes(Model(CARD, engine), data, tmp_path)
    assert model.uses_gpu


def test_detect_in_window_excludes_black_region(pipeline, engine, forest, tmp_path):
    pixels = np.array(forest)
    pixels[:, 320:] = 0
    (path := tmp_path / "photo.jpg").write_bytes(encode_image(Image.fromarray(pixels)))
    searched_regions = []
    for model in (Model(CARD, engine), Model(CARD, engine, lambda: pipeline)):
        with open_image(path, path.name) as reader:
            result = detect_in_window(model, reader, 0.08, Window(0, 0, *forest.size), gsd_source="given")
        searched_regions.append(result.searched)
    assert searched_regions[0] == searched_regions[1]
    assert np.array(searched_regions[1]["coordinates"][0][0])[:, 0].max() == pytest.approx(320, abs=16)


def test_detect_decodes_on_host_when_device_decoder_fails(pipeline, engine, forest, tmp_path, monkeypatch):
    monkeypatch.setattr(torch_jpeg, "decode_jpeg", raise_out_of_memory)
    data, model = encode_image(forest), Model(CARD, engine, lambda: pipeline)
    assert_results_agree(
        detect_in_bytes(Model(CARD, engine), data, tmp_path), detect_in_bytes(model, data, tmp_path)
    )
    assert model.uses_gpu


def test_detect_falls_back_to_cpu_when_out_of_memory(pipeline, engine, forest, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pipeline, "_run_segmenter", raise_out_of_memory)
    data, model = encode_image(forest), Model(CARD, engine, lambda: pipeline)
    assert_results_agree(
        detect_in_bytes(Model(CARD, engine), data, tmp_path), detect_in_bytes(model, data, tmp_path)
    )
    assert not model.uses_gpu
    assert caplog.messages == ["Using the CPU, because the GPU cannot be used: CUDA out of memory."]


@pytest.mark.parametrize("network_name", ["_detector", "_segmenter"])
def test_detect_switches_to_float32_on_overflow(device, engine, forest, tmp_path, caplog, network_name):
    pipeline = TorchPipeline(STARTER_DIRECTORY, CARD.architecture, device)
    pipeline.uses_float16 = True
    # Scaling a convolution, and its batch norm's statistics with it, changes only the activations' range.
    layers = list(getattr(pipeline, network_name).modules())
    convolution = next(layer for layer in layers if isinstance(layer, torch.nn.Conv2d))
    norm = next(layer for layer in layers if isinstance(layer, torch.nn.BatchNorm2d))
    for tensor, factor in ((convolution.weight, 1e6), (norm.running_mean, 1e6), (norm.running_var, 1e12)):
        tensor.mul_(factor)
    norm.eps *= 1e12
    data, model = encode_image(forest), Model(CARD, engine, lambda: pipeline)
    assert_results_agree(
        detect_in_bytes(Model(CARD, engine), data, tmp_path), detect_in_bytes(model, data, tmp_path)
    )
    assert model.uses_gpu
    assert "overflow float16" in caplog.text

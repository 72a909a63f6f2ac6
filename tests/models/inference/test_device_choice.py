import pytest
import torch

from wiltwatch_models.core.device import DeviceError
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.inference.engines import factory
from wiltwatch_models.inference.engines.factory import choose_device
from wiltwatch_models.inference.model import Model

NO_KERNEL_MESSAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def unsupported_gpu(monkeypatch):
    def raise_no_kernel(*_args, **_kwargs):
        raise RuntimeError(f"{NO_KERNEL_MESSAGE}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.delenv("WILTWATCH_DEVICE", raising=False)
    monkeypatch.setattr(factory, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_no_kernel)


@pytest.mark.parametrize(
    ("setting", "has_driver", "expected"),
    [("", True, "cuda"), ("auto", False, "cpu"), ("cpu", True, "cpu"), ("cuda", False, "cuda")],
)
def test_choose_device_follows_setting(monkeypatch, setting, has_driver, expected):
    monkeypatch.setenv("WILTWATCH_DEVICE", setting)
    monkeypatch.setattr(factory, "which", lambda name: name if has_driver else None)
    monkeypatch.setattr(factory, "probe_gpu", lambda: "GPU")
    assert choose_device() == expected


def test_choose_device_rejects_unknown_setting(monkeypatch):
    monkeypatch.setenv("WILTWATCH_DEVICE", "gpu")
    with pytest.raises(ModelError, match="WILTWATCH_DEVICE is 'gpu'"):
        choose_device()


def test_choose_device_raises_for_unsupported_gpu_when_required(unsupported_gpu, monkeypatch):
    monkeypatch.setenv("WILTWATCH_DEVICE", "cuda")
    with pytest.raises(DeviceError, match=NO_KERNEL_MESSAGE):
        choose_device()


def test_detect_uses_cpu_with_warning_on_unsupported_gpu(unsupported_gpu, forest_image, caplog):
    model = Model.load()
    assert len(model.detect(forest_image, 0.08)) >= 3
    assert not model.uses_gpu
    assert caplog.messages == [f"Using the CPU, because the GPU cannot be used: {NO_KERNEL_MESSAGE}"]

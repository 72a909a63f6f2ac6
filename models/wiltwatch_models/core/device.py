"""The interface of pixels that stay in GPU memory, and the error of a GPU that cannot be used."""

import logging
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.source import Window

log = logging.getLogger(__name__)


class DeviceError(ModelError):
    """The GPU is absent, unsupported or out of memory, or a call to it failed."""


def log_cpu_fallback(error: DeviceError) -> None:
    log.warning("Using the CPU, because the GPU cannot be used: %s", error)


class DeviceArray(Protocol):
    """An array in device memory. Indexing stays on the device, and `np.asarray` copies to the host."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> DeviceArray: ...

    def __array__(self) -> NDArray[Any]: ...

    def resample(self, size: tuple[int, int]) -> DeviceArray:
        """Apply `resample_image` to (H, W, 3) pixels."""
        ...


class JpegDecoder(Protocol):
    def decode_jpeg(
        self, data: bytes, reduction: int, orientation: tuple[bool, bool, bool]
    ) -> DeviceArray | None:
        """Return (H, W, 3) pixels at 1/`reduction` scale, or None if the decoder rejects `data`.

        `orientation` is whether to transpose the stored image, after flipping its x and its y axis.
        """
        ...


@runtime_checkable
class DeviceSource(Protocol):
    """A `Source` that may be able to decode its file on the device."""

    def read_on_device(
        self, decoder: JpegDecoder, window: Window, size: tuple[int, int]
    ) -> DeviceArray | None:
        """Like `Source.read`, but None means that the window must be read on the host."""
        ...

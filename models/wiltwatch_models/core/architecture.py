"""The sizes of the two networks and of their inputs. Plain data, so that it can be read without torch."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

# timm interprets a name with a colon as a remote source of code or configuration.
TimmName = Annotated[str, Field(pattern=r"^[\w.]+$")]

DetectorName = Literal["fcos", "faster-rcnn", "retinanet"]
SegmenterName = Literal[
    "fcn-8s", "unet", "segnet", "pspnet", "deeplabv3", "deeplabv3+", "denseaspp", "danet", "ocnet"
]
Sampling = Literal["all", "center", "circle"]
Loss = Literal["focal", "dice"]


class _FrozenConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class DetectorConfig(_FrozenConfig):
    """FCOS on a feature pyramid from P2, with GMCA, or one of the baselines that it is compared with."""

    network: DetectorName = "fcos"
    # Positive sampling strategy: which points inside a box are trained to predict it.
    sampling: Sampling = "circle"
    backbone: TimmName
    width: int = Field(gt=0, multiple_of=4)
    strides: tuple[int, ...]
    gmca_strides: tuple[int, ...]
    # The side of the neighbourhood that GMCA pools over; None pools over the whole input, as published.
    gmca_context_px: int | None
    head_depth: int
    # Separable convolutions, and one tower for both classes and boxes.
    light: bool


class SegmenterConfig(_FrozenConfig):
    """DeepLabv3+ on a crop around one box."""

    backbone: TimmName
    width: int = Field(gt=0, multiple_of=4)
    atrous_rates: tuple[int, ...]
    skip_strides: tuple[int, ...]
    crop_px: int = Field(gt=0, multiple_of=16)
    # Separable convolutions, a narrow decoder, and no backbone stage after stride 16.
    light: Literal[True]
    # Training sets this if the labels have stages.
    predicts_stage: bool = False


class SemanticConfig(_FrozenConfig):
    """A semantic segmentation network from the second paper. It predicts a mask and does not verify boxes."""

    network: SegmenterName
    loss: Loss = "focal"
    backbone: TimmName
    width: int = Field(ge=8, multiple_of=4)
    crop_px: int = Field(gt=0, multiple_of=32)


class Architecture(_FrozenConfig):
    """Images are resampled to `gsd_m` for the segmenter, and `reduction` times coarser for the detector."""

    gsd_m: float = Field(gt=0)
    reduction: int = Field(ge=1)
    # Apply local color normalization to the inputs. Only the compact networks use it.
    balanced: bool = False
    detector: DetectorConfig
    segmenter: SegmenterConfig | SemanticConfig

    @property
    def multiple_px(self) -> int:
        """The required divisor of a tile's width and height, in pixels at `gsd_m`."""
        return self.reduction * max(self.detector.strides)

    @property
    def is_servable(self) -> bool:
        return self.detector.network == "fcos"

    @property
    def min_frame_px(self) -> int:
        """The minimum side of the region that is cropped around a box for the segmenter.

        A small box gets more context instead of more magnification. The papers' networks are trained at
        `gsd_m`, so their crops are never magnified.
        """
        return self.segmenter.crop_px if isinstance(self.segmenter, SemanticConfig) else 40


_RESNET = "resnet50.a1_in1k"

PRESETS = {
    "compact": Architecture(
        gsd_m=0.08,
        reduction=2,
        balanced=True,
        detector=DetectorConfig(
            backbone="mobilenetv4_conv_small.e2400_r224_in1k",
            width=64,
            strides=(4, 8, 16),
            gmca_strides=(8, 16),
            gmca_context_px=144,
            head_depth=1,
            light=True,
        ),
        segmenter=SegmenterConfig(
            backbone="mobilenetv3_large_100.ra_in1k",
            width=64,
            atrous_rates=(1, 2, 3),
            skip_strides=(4, 2),
            crop_px=64,
            light=True,
        ),
    ),
    "paper": Architecture(
        gsd_m=0.08,
        reduction=1,
        detector=DetectorConfig(
            backbone=_RESNET,
            width=256,
            strides=(4, 8, 16, 32),
            gmca_strides=(4, 8, 16, 32),
            gmca_context_px=None,
            head_depth=4,
            light=False,
        ),
        segmenter=SemanticConfig(network="deeplabv3+", backbone=_RESNET, width=256, crop_px=256),
    ),
}

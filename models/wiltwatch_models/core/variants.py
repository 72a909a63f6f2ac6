"""Construction of an architecture from command-line options."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from wiltwatch_models.core.architecture import (
    PRESETS,
    Architecture,
    DetectorName,
    Loss,
    Sampling,
    SegmenterName,
)
from wiltwatch_models.core.errors import ModelError

NetworkRole = Literal["detector", "segmenter"]
NETWORK_ROLES: tuple[NetworkRole, ...] = ("detector", "segmenter")

VGG_SEGMENTERS = ("fcn-8s", "segnet")
_VGG = "vgg16.tv_in1k"


@dataclass(frozen=True)
class Variant:
    """Architecture overrides. `detector` or `segmenter` selects the papers' network at its published size."""

    detector: DetectorName | None = None
    sampling: Sampling | None = None
    gmca: bool | None = None
    segmenter: SegmenterName | None = None
    loss: Loss | None = None
    crop_px: int | None = None
    backbone: str | None = None
    width: int | None = None

    @property
    def specified_networks(self) -> tuple[NetworkRole, ...]:
        return tuple(part for part in NETWORK_ROLES if getattr(self, part))

    def build_architecture(
        self, base: Architecture, new_networks: tuple[NetworkRole, ...] = NETWORK_ROLES
    ) -> Architecture:
        """Return `base` with the overrides, which may affect only `new_networks`: the others are trained."""
        fields, paper = base.model_dump(), PRESETS["paper"].model_dump()
        if self.detector:
            fields |= {"detector": paper["detector"] | {"network": self.detector}, "reduction": 1}
        if self.segmenter:
            fields["segmenter"] = paper["segmenter"] | {"network": self.segmenter}
        new_configs = {part: fields[part] for part in new_networks}
        self._apply_detector_options(new_configs.get("detector", {}))
        self._apply_segmenter_options(new_configs.get("segmenter", {}))
        self._apply_size_options(list(new_configs.values()))
        try:
            return Architecture(**fields)
        except ValidationError as error:
            raise ModelError(
                "A backbone is a plain timm name, a width is a multiple of 4 from 8 up, "
                "and a crop is a multiple of 32."
            ) from error

    def _apply_detector_options(self, fields: dict[str, Any]) -> None:
        network = fields.get("network")
        if self.sampling:
            _require_condition(network == "fcos", "--sampling needs --detector fcos or --preset.")
            fields["sampling"] = self.sampling
        if self.gmca is not None:
            _require_condition(network is not None, "--gmca and --no-gmca need --detector or --preset.")
            _require_condition(
                not (self.gmca and network == "retinanet"), "--gmca is for fcos and faster-rcnn."
            )
        if network == "retinanet":
            fields["strides"] = (8, 16, 32)
        # The baselines have no GMCA unless `gmca` is set.
        if network and not (network == "fcos" if self.gmca is None else self.gmca):
            fields["gmca_strides"] = ()

    def _apply_segmenter_options(self, fields: dict[str, Any]) -> None:
        if changes := _drop_none_values(loss=self.loss, crop_px=self.crop_px):
            _require_condition("network" in fields, "--loss and --crop need --segmenter or --preset paper.")
            fields |= changes
        if fields.get("network") in VGG_SEGMENTERS:
            fields["backbone"] = _VGG

    def _apply_size_options(self, configs: list[dict[str, Any]]) -> None:
        if self.backbone is not None or self.width is not None:
            _require_condition(
                bool(configs), "--backbone and --width need --preset, --detector or --segmenter."
            )
        non_vgg_configs = [fields for fields in configs if fields.get("network") not in VGG_SEGMENTERS]
        _require_condition(
            bool(non_vgg_configs) or not self.backbone,
            f"{self.segmenter} is built on VGG-16. Leave out --backbone.",
        )
        for fields in non_vgg_configs:
            fields |= _drop_none_values(backbone=self.backbone)
        for fields in configs:
            fields |= _drop_none_values(width=self.width)


def _drop_none_values(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _require_condition(condition: bool, error_message: str) -> None:
    if not condition:
        raise ModelError(error_message)

import numpy as np
import pytest
import torch

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.variants import Variant
from wiltwatch_models.networks.gmca import Gmca
from wiltwatch_models.networks.two_stage import TwoStageNetwork


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


@torch.no_grad()
def test_gmca_matches_published_equations():
    torch.manual_seed(0)
    gmca, x = Gmca(16, stride=4, context_px=None, light=False), torch.randn(1, 16, 9, 7) + 1
    scales = np.stack([conv(x[:, 4 * i : 4 * i + 4])[0].numpy() for i, conv in enumerate(gmca.scales)])
    kernel = gmca.eca.weight.flatten().numpy()
    eca = np.stack(
        [compute_sigmoid(np.correlate(scale.mean(axis=(1, 2)), kernel, "same")) for scale in scales]
    )
    weighted = (scales * (np.exp(eca) / np.exp(eca).sum(axis=0))[..., None, None]).reshape(16, 9, 7)
    se = gmca.se(torch.tensor(weighted.mean(axis=(1, 2), keepdims=True))).numpy()
    assert gmca(x)[0].numpy() == pytest.approx(weighted * compute_sigmoid(se), abs=1e-6)


@pytest.mark.parametrize(("context_px", "unchanged"), [(144, True), (None, False)])
@torch.no_grad()
def test_gmca_ignores_distant_features_only_with_context_px(context_px, unchanged):
    torch.manual_seed(0)
    gmca, features = Gmca(16, stride=8, context_px=context_px, light=True), torch.randn(1, 16, 20, 40)
    extended_features = torch.cat([features, torch.full_like(features, 9)], dim=3)
    assert torch.allclose(gmca(features)[..., :20], gmca(extended_features)[..., :20], atol=1e-6) == unchanged


@pytest.mark.parametrize("backbone", ["hf-hub:someone/model", "no_such_network"])
def test_two_stage_network_rejects_non_timm_backbone(backbone):
    with pytest.raises(ModelError, match="timm"):
        TwoStageNetwork(Variant(backbone=backbone).build_architecture(PRESETS["compact"]))

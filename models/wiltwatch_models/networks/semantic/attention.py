"""Self-attention, as DANet and OCNet use it."""

from torch import Tensor


def apply_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float = 1) -> Tensor:
    """At each position, the mean of all positions' values, weighted by softmax(query . key).

    All are (N, C, H, W) maps.
    """
    weights = (scale * queries.flatten(2).mT @ keys.flatten(2)).softmax(dim=2)
    return (values.flatten(2) @ weights.mT).reshape_as(values)

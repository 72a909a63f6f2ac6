import numpy as np
import pytest

from wiltwatch_models.inference.outlines import trace_outlines


def test_trace_outlines_keeps_stacked_masks_apart():
    logits = np.full((100, 64, 64), -1, np.float32)
    logits[0::4] = logits[1::4] = 100
    logits[3::4, 8:24, 8:24] = logits[3::4, 40:56, 40:56] = logits[3::4, 2, 60] = 1
    frames = np.array([0.0, 0, 64, 64]) + 100 * np.arange(100)[:, None]
    outlines = trace_outlines(logits, frames, frames)
    assert outlines[2::4] == [None] * 25
    for index in range(0, 100, 4):
        assert outlines[index].bounds == pytest.approx(frames[index], abs=0.5)
        assert outlines[index + 1].bounds == pytest.approx(frames[index + 1], abs=0.5)
        assert [part.area for part in outlines[index + 3].geoms] == pytest.approx([256, 256], rel=0.05)

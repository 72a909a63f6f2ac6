"""The segmenter's input from images that are already on the device."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from wiltwatch_models.core.architecture import Architecture, SegmenterConfig
from wiltwatch_models.core.preprocessing import (
    CONTEXT_SCALE,
    GREY_LEVEL,
    MEAN_SUBTRACTION_FRACTION,
    NEIGHBORHOOD_PX,
    NEIGHBORHOOD_SAMPLE_STEP_PX,
)


def compute_frames(boxes: Tensor, architecture: Architecture) -> Tensor:
    """Return the (K, 4) square that is cropped around each of `boxes` (K, 4)."""
    longest_sides = (boxes[:, 2:] - boxes[:, :2]).amax(dim=1, keepdim=True)
    return _make_squares(boxes, (longest_sides * CONTEXT_SCALE).clamp(min=architecture.min_frame_px))


def normalize_to_frames(boxes: Tensor, frames: Tensor) -> Tensor:
    """Return `boxes` (K, 4) as fractions of their square `frames` (K, 4)."""
    return (boxes - frames[:, :2].repeat(1, 2)) / (frames[:, 2:3] - frames[:, :1])


def sample_frames(images: Tensor, image_indices: Tensor, frames: Tensor, side_px: int, mode: str) -> Tensor:
    """Resample each of `frames` (K, 4) from its image in `images` (N, C, H, W) to (K, C, side_px, side_px).

    Pixels outside the image are 0. The images are stacked vertically, so that none is copied for each frame.
    """
    image_count, _, height, width = images.shape
    steps = (torch.arange(side_px, device=images.device) + 0.5) / side_px
    x, y = (frames[:, :2, None] + (frames[:, 2:] - frames[:, :2])[..., None] * steps).unbind(1)
    stacked_y = y.clamp(0.5, height - 0.5) + image_indices[:, None] * height
    grid = torch.broadcast_tensors(x[:, None] / width, stacked_y[..., None] / (image_count * height))
    samples = grid_sample(
        images.transpose(0, 1).flatten(1, 2)[None],
        2 * torch.stack(grid, dim=-1).flatten(0, 1)[None] - 1,
        mode=mode,
        align_corners=False,
    )
    is_inside = (y >= 0) & (y < height)
    crops: Tensor = samples[0].unflatten(1, (-1, side_px)).transpose(0, 1)
    return crops * is_inside[:, None, :, None]


def sample_segmenter_input(
    pixels: Tensor,
    image_indices: Tensor,
    boxes: Tensor,
    architecture: Architecture,
    image_size: Tensor | None = None,
) -> Tensor:
    """Return (K, S, S, 4) crops of `pixels` (N, H, W, 3) around `boxes` (K, 4), with values from 0 to 255.

    `image_size` is the (width, height) before padding, if `pixels` are padded.
    """
    images, crop_px = pixels.permute(0, 3, 1, 2).float(), architecture.segmenter.crop_px
    frames = compute_frames(boxes, architecture)
    # Bilinear sampling aliases when it shrinks, so large frames are supersampled and averaged.
    crops = torch.where(
        (frames[:, 2] - frames[:, 0] >= 1.5 * crop_px)[:, None, None, None],
        avg_pool2d(sample_frames(images, image_indices, frames, 2 * crop_px, "bilinear"), 2),
        sample_frames(images, image_indices, frames, crop_px, "bilinear"),
    )
    if architecture.balanced and isinstance(architecture.segmenter, SegmenterConfig):
        if image_size is None:
            image_size = torch.cat([boxes.new_full((1,), pixels.shape[axis]) for axis in (2, 1)])
        crops = subtract_local_mean(
            crops.round(), _compute_mean_colors(pixels, image_indices, boxes, image_size)
        )
    marks = normalize_to_frames(boxes, frames)[..., None] * crop_px
    steps = torch.arange(crop_px, device=pixels.device)
    in_columns, in_rows = ((steps >= marks[:, :2].floor()) & (steps < marks[:, 2:].ceil())).unbind(1)
    box_channel = 255.0 * (in_columns[:, None] & in_rows[..., None])
    return torch.cat([crops.permute(0, 2, 3, 1), box_channel[..., None]], dim=3)


def subtract_local_mean(images: Tensor, mean_colors: Tensor) -> Tensor:
    """Subtract part of `mean_colors` from `images` (N, 3, H, W), and double the saturation."""
    shifted = (images - MEAN_SUBTRACTION_FRACTION * (mean_colors - GREY_LEVEL)).round().clamp(0, 255)
    return (2 * shifted - shifted.mean(dim=1, keepdim=True)).round().clamp(0, 255)


def _compute_mean_colors(pixels: Tensor, image_indices: Tensor, boxes: Tensor, image_size: Tensor) -> Tensor:
    """Return the (K, 3, 1, 1) mean color of the non-black pixels that `normalize_crop_colors` samples."""
    starts, ends = _make_squares(boxes, NEIGHBORHOOD_PX).floor().clamp(min=0).chunk(2, dim=1)
    lengths = (ends.minimum(image_size) - starts).long()[..., None]
    counts = (lengths // NEIGHBORHOOD_SAMPLE_STEP_PX).clamp(min=1)
    steps = torch.arange(NEIGHBORHOOD_PX // NEIGHBORHOOD_SAMPLE_STEP_PX, device=pixels.device)
    x, y = (
        (starts.long()[..., None] + steps * lengths // counts)
        .minimum(image_size.long()[:, None] - 1)
        .unbind(1)
    )
    in_columns, in_rows = (steps < counts).unbind(1)
    samples = pixels[image_indices.long()[:, None, None], y[..., None], x[:, None]].float()
    samples = (samples * (in_columns[:, None] & in_rows[..., None])[..., None]).permute(0, 3, 1, 2)
    valid_counts = (samples.amax(dim=1, keepdim=True) > 0).sum(dim=(2, 3), keepdim=True)
    # The mean tends to grey where few pixels are valid.
    grey_weight = (counts[:, :1] * counts[:, 1:])[..., None] / 255
    return (
        (samples.sum(dim=(2, 3), keepdim=True) + GREY_LEVEL * grey_weight) / (valid_counts + grey_weight)
    ).round()


def _make_squares(boxes: Tensor, side: Tensor | float) -> Tensor:
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    return torch.cat([centers - side / 2, centers + side / 2], dim=1)

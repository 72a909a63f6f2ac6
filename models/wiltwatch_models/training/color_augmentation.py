"""Photometric augmentation."""

import colorsys
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from wiltwatch_models.core.boxes import Floats, get_enclosing_window
from wiltwatch_models.core.source import Pixels, resample_image
from wiltwatch_models.training.sample import TrainingSample

_LUMA = np.array([0.299, 0.587, 0.114])


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _convert_hsv_to_rgb(hue_deg: float, saturation: float, value: float) -> Floats:
    return np.array(colorsys.hsv_to_rgb(hue_deg / 360 % 1, saturation, 255 * value))


def sample_wilted_color(rng: Generator) -> Floats:
    """Sample the mean RGB of a wilted crown: yellowing, red-brown or grey."""
    stage, value = rng.random(), rng.uniform(0.42, 0.85)
    if stage < 0.08:
        return _convert_hsv_to_rgb(rng.uniform(30, 42), rng.uniform(0.35, 0.55), value)
    if stage < 0.85:
        return _convert_hsv_to_rgb(rng.uniform(4, 30), rng.uniform(0.17, 0.55), value)
    return _convert_hsv_to_rgb(rng.uniform(-30, 35), rng.uniform(0.02, 0.14), max(value, 0.55))


def sample_healthy_color(rng: Generator) -> Floats:
    return _convert_hsv_to_rgb(rng.uniform(58, 150), rng.uniform(0.2, 0.6), rng.uniform(0.3, 0.75))


def recolor_pixels(pixels: Pixels, weights: Floats, colour: Floats) -> Pixels:
    """Shift the `weights`-weighted (H, W) mean of `pixels` to `colour`, preserving the texture."""
    mean = np.tensordot(weights, pixels, 2) / max(weights.sum(), 1e-6)
    relative_luma = (pixels @ _LUMA / max(mean @ _LUMA, 1))[..., None]
    return np.asarray((relative_luma * colour + 0.6 * (pixels - relative_luma * mean)).clip(0, 255), np.uint8)


def blend_pixels(background: Pixels, foreground: Pixels, alpha: Floats) -> None:
    background[:] = background + (foreground.astype(np.float32) - background) * alpha[..., None]


def compute_color_statistics(pixels: Pixels) -> Floats:
    """Return (2, 3): the median and the 16th to 84th percentile range of each band, over valid pixels."""
    step = max(max(pixels.shape) // 32, 1)
    samples = pixels[::step, ::step].reshape(-1, 3)
    low, median, high = np.percentile(
        samples[samples.any(axis=1)] if samples.any() else samples, [16, 50, 84], axis=0
    )
    return np.stack([median, np.maximum(high - low, 20)])


def transfer_colors(
    pixels: Pixels, source_statistics: Floats, target_statistics: Floats, strength: float
) -> Pixels:
    """Shift `pixels` from `source_statistics` towards `target_statistics` by `strength` (0 to 1)."""
    gains = target_statistics[1] / source_statistics[1]
    gains *= gains.mean().clip(0.7, 1.3) / gains.mean()
    levels = np.arange(256.0)[:, None]
    levels = levels + strength * ((levels - source_statistics[0]) * gains + target_statistics[0] - levels)
    levels[0] = 0  # No data stays black.
    return np.asarray(cv2.LUT(pixels, levels.clip(0, 255).astype(np.uint8)[None]), np.uint8)


def apply_photometric_jitter(pixels: Pixels, rng: Generator) -> Pixels:
    """Randomize exposure, white balance, contrast, saturation and sharpness, as across days and cameras."""
    saturation = sample_log_uniform(rng, 0.62, 1.4)
    mixed = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) * _LUMA)
    levels = np.linspace(0, 1, 256)[:, None] ** sample_log_uniform(rng, 0.8, 1.25)
    levels = (levels - 0.4) * sample_log_uniform(rng, 0.68, 1.3) + 0.4
    # Limit the exposure so that a bright image does not saturate.
    exposure = sample_log_uniform(rng, 0.66, float(np.clip(190 / (pixels[::8, ::8].mean() + 1), 1.1, 1.45)))
    levels = levels * exposure * np.exp(rng.normal(0, 0.04, 3))
    levels[0] = 0  # No data stays black.
    adjusted = np.asarray(cv2.LUT(mixed, (255 * levels.clip(0, 1)).astype(np.uint8)[None]), np.uint8)
    sharpness = rng.random()
    if sharpness < 0.2:
        scale = rng.uniform(0.4, 0.8)
        downsampled = resample_image(
            adjusted, (round(adjusted.shape[1] * scale), round(adjusted.shape[0] * scale))
        )
        return resample_image(downsampled, (adjusted.shape[1], adjusted.shape[0]))
    if sharpness > 0.8:
        amount = rng.uniform(0.3, 1.2)
        return np.asarray(
            cv2.addWeighted(adjusted, 1 + amount, cv2.blur(adjusted, (5, 5)), -amount, 0), np.uint8
        )
    return adjusted


def recolor_crowns(view: TrainingSample, rng: Generator) -> None:
    """Give the crowns of `view` another wilted color in place. Their stage becomes unknown."""
    color = sample_wilted_color(rng)
    for index, pixels, alpha in _iter_crown_patches(view):
        mean_brightness = np.average(pixels.mean(axis=2), weights=alpha)
        tint = color * np.sqrt(mean_brightness / color.mean()) * rng.normal(1, 0.03, 3)
        blend_pixels(pixels, recolor_pixels(pixels, alpha, tint), alpha)
        view.instances[index] = replace(view.instances[index], stage=None, is_difficult=False)


def fade_crowns(view: TrainingSample, rng: Generator) -> None:
    """Blend the crowns of `view` towards its median color in place, like thin or shaded crowns."""
    median_color = compute_color_statistics(view.pixels)[0]
    for index, pixels, alpha in _iter_crown_patches(view):
        if not view.instances[index].is_difficult:
            blend_pixels(pixels, recolor_pixels(pixels, alpha, median_color), alpha * rng.uniform(0.2, 0.55))


def _iter_crown_patches(view: TrainingSample) -> Iterator[tuple[int, Pixels, Floats]]:
    """Yield each visible crown's index, a writable view of its box, and its feathered mask."""
    for index in view.get_crown_indices():
        slices = get_enclosing_window(view.instances[index].box).slices
        alpha = np.asarray(cv2.blur((view.regions[slices] == index + 1).astype(float), (5, 5)), float)
        if alpha.any():
            yield index, view.pixels[slices], alpha

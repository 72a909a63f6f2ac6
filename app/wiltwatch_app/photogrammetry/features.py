"""SIFT features, and their matching between two images."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from wiltwatch_app.photogrammetry.scene import Floats
from wiltwatch_models.core.source import Pixels

MAX_FEATURES = 2000
# A closed canopy has little contrast.
MIN_CONTRAST = 0.02
# Ratio test: crowns look alike, so a match must be clearly better than the second best.
MAX_DISTANCE_RATIO = 0.8
EPIPOLAR_PX = 2.0
# Relief moves a true match at most this far from the homography of the ground.
MAX_PARALLAX_PX = 50.0
MIN_TIES = 12
MAX_TIES = 400


@dataclass(frozen=True)
class Features:
    pixels: Floats  # (N, 2)
    descriptors: NDArray[np.uint8]  # (N, 128)


NO_FEATURES = Features(np.empty((0, 2)), np.empty((0, 128), np.uint8))


def find_features(image: Pixels) -> Features:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    # A mosaic's no-data border is its strongest edge, and is not a ground feature.
    valid_mask = cv2.erode((grey > 0).astype(np.uint8), np.ones((9, 9), np.uint8))
    sift = cv2.SIFT.create(MAX_FEATURES, contrastThreshold=MIN_CONTRAST)
    keypoints, descriptors = sift.detectAndCompute(grey, valid_mask)
    if not keypoints:
        return NO_FEATURES
    # OpenCV's origin is the centre of the first pixel, and its keypoint order depends on thread timing.
    pixels = np.array([keypoint.pt for keypoint in keypoints]) + 0.5
    order = np.lexsort((*descriptors.T[:8], *pixels.T))
    # RootSIFT: the Hellinger distance finds more true matches in foliage than the Euclidean distance.
    root_descriptors = 512 * np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    return Features(pixels[order], np.minimum(root_descriptors[order], 255).astype(np.uint8))


def match_features(a: Features, b: Features) -> tuple[Floats, Floats]:
    """Return the (N, 2) pixels in `a` and in `b` of the matches that satisfy the epipolar constraint.

    Both arrays are empty if there are fewer than `MIN_TIES` matches.
    """
    no_matches = NO_FEATURES.pixels, NO_FEATURES.pixels
    if min(len(a.pixels), len(b.pixels)) < MIN_TIES:
        return no_matches
    descriptors_a, descriptors_b = a.descriptors.astype(np.float32), b.descriptors.astype(np.float32)
    # Integers this small add exactly in float32, so the result is the same on any machine. A squared distance
    # is `norms_a + cross_terms`. Only the two smallest of each row need `norms_a` added.
    norms_a, cross_terms = (descriptors_a**2).sum(axis=1), descriptors_a @ (-2 * descriptors_b).T
    cross_terms += (descriptors_b**2).sum(axis=1)
    rows, best = np.arange(len(descriptors_a)), cross_terms.argmin(axis=1)
    nearest = norms_a + cross_terms[rows, best]
    cross_terms[rows, best] = np.inf
    accepted = np.flatnonzero(nearest < MAX_DISTANCE_RATIO**2 * (norms_a + cross_terms.min(axis=1)))
    accepted = accepted[np.argsort(nearest[accepted], kind="stable")]
    # SIFT returns two descriptors for a keypoint that has two orientations.
    for positions in (a.pixels, b.pixels[best]):
        accepted = accepted[np.sort(np.unique(positions[accepted], axis=0, return_index=True)[1])]
    pixels_a, pixels_b = a.pixels[accepted], b.pixels[best[accepted]]
    # Random matches can satisfy an epipolar constraint alone, because it restricts only one coordinate.
    for fit_model, threshold_px in (
        (cv2.findHomography, MAX_PARALLAX_PX),
        (cv2.findFundamentalMat, EPIPOLAR_PX),
    ):
        if len(pixels_a) < MIN_TIES:
            return no_matches
        try:
            # USAC keeps the matches off a dominant plane, such as the crowns beside a road.
            _, inliers = fit_model(pixels_a, pixels_b, cv2.USAC_DEFAULT, threshold_px)
        except cv2.error:
            # It fails an internal assertion on some exactly planar samples.
            _, inliers = fit_model(pixels_a, pixels_b, cv2.RANSAC, threshold_px)
        inlier_indices = np.flatnonzero([] if inliers is None else inliers)
        pixels_a, pixels_b = pixels_a[inlier_indices], pixels_b[inlier_indices]
    return (pixels_a[:MAX_TIES], pixels_b[:MAX_TIES]) if len(pixels_a) >= MIN_TIES else no_matches

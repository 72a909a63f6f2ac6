"""Conversion of a survey's georeferenced images and their boxes to frames and rays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from wiltwatch_app.geo.camera import CameraPlacement
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.photogrammetry.height_alignment import align_heights
from wiltwatch_app.photogrammetry.scene import (
    SIGMAS_95,
    Floats,
    Frames,
    Indices,
    Rays,
    split_indices_by_group,
)
from wiltwatch_app.trees.denormalization import EDGE_MARGIN_PX
from wiltwatch_models.core.source import Window

# Conservative one-sigma values: too large a sigma loses a link, while too small a sigma causes wrong links.
GPS_SIGMA_FRACTION = 0.75
MIN_GPS_SIGMA_M = 0.3
HEIGHT_SIGMA_M = 3.0
MAX_TAKE_OFF_SIGMA_M = 40.0
YAW_SIGMA = math.radians(3)
TILT_SIGMA = {"gimbal": math.radians(1.5), "airframe": math.radians(4)}
MIN_MEASURED_ANGLE_SIGMA = math.radians(0.5)
HEIGHT_NEIGHBOUR_COUNT = 8
FLAT_RELIEF_FRACTION = 0.25
# An elevation model may describe the bare ground, with the crowns well above it.
DEM_RELIEF_M = 12.0
# Mosaic distortion varies with position, so each grid cell has its own shift.
MOSAIC_CELL_SIZE_M = 250.0
FIXED_SIGMA = 1e-6
# A box centre varies with the viewing direction, and varies more if the image edge truncates the box.
CENTRE_SIGMA_M = 0.25
CENTRE_SIGMA_FRACTION = 0.08
TRUNCATED_SIGMA_FRACTION = 0.16

LinkablePlacement = CameraPlacement | MapPlacement


@dataclass(frozen=True)
class ImageObservations:
    """One image's georeference, capture day and boxes."""

    placement: LinkablePlacement
    footprint: shapely.Geometry  # longitude and latitude
    day: float | None
    boxes: Floats  # (N, 4)


@dataclass(frozen=True)
class FrameRegion:
    """The image index and pixel window of a frame."""

    image: int
    window: Window


class Scene:
    """The frames and rays of a survey.

    `rays` has one row for each box whose ray intersects the ground. `box` is that box's index among all
    boxes.
    """

    def __init__(self, images: Sequence[ImageObservations]) -> None:
        self.images = images
        centroids = shapely.get_coordinates(shapely.centroid([image.footprint for image in images]))
        self.local = LocalFrame(*np.quantile(centroids, 0.5, axis=0, method="lower").tolist())
        self._camera_heights = _compute_camera_heights(images, self.local)
        self.regions: list[FrameRegion] = []
        rays, boxes, footprints, start = [], [], [], 0
        coverages = shapely.transform([image.footprint for image in images], self.local.convert_to_metres)
        for index, image in enumerate(images):
            for window, rows in _split_into_frames(image):
                self.regions.append(FrameRegion(index, window))
                box_rays = self._cast_box_rays(len(self.regions) - 1, image.boxes[rows])
                is_valid = np.isfinite(box_rays.ground).all(axis=1) & np.isfinite(box_rays.sigma_m)
                rays.append(box_rays[is_valid])
                boxes.append(start + rows[is_valid])
                footprints.append(self._compute_footprint(image, window, coverages[index]))
            start += len(image.boxes)
        self.rays = Rays.concatenate_rays(rays)
        self.box: Indices = np.concatenate(boxes)

        image_indices = np.array([part.image for part in self.regions])
        self.frames = Frames(
            image=image_indices,
            day=np.array([np.nan if image.day is None else image.day for image in images])[image_indices],
            footprint=np.array(footprints),
            coverage=coverages[image_indices],
            pose_sigma=_compute_pose_sigmas([image.placement for image in images])[image_indices],
            relief_m=np.array([_estimate_relief_m(image.placement) for image in images])[image_indices],
        )

    def cast_rays(self, frame: int, pixels: Floats, sigma_m: float) -> Rays:
        """Return the rays through the frame's (N, 2) `pixels`, with NaN where one misses the ground."""
        index = self.regions[frame].image
        placement = self.images[index].placement
        if isinstance(placement, MapPlacement):
            ground = np.column_stack(
                [self.local.convert_to_metres(placement.locate_pixels(pixels).lonlat), np.zeros(len(pixels))]
            )
            origin = ground + np.array([0, 0, 1.0])
        else:
            camera = [
                *self.local.convert_to_metres([placement.lon, placement.lat])[0],
                self._camera_heights[index],
            ]
            origin = np.tile(camera, (len(pixels), 1))
            spread = placement.compute_ray_slopes(pixels)
            depth_m = (
                placement.terrain.intersect_rays(spread)
                if placement.terrain
                else np.full(len(pixels), placement.height_m)
            )
            ground = origin + np.column_stack([spread, -np.ones(len(pixels))]) * depth_m[:, None]
        ones = np.ones(len(pixels))
        return Rays(np.full(len(pixels), frame), origin, ground, sigma_m * ones, 0 * ones, ones == 0)

    def _cast_box_rays(self, frame: int, boxes: Floats) -> Rays:
        placement = self.images[self.regions[frame].image].placement
        sizes = boxes[:, 2:] - boxes[:, :2]
        at_low_edge = boxes[:, :2] < EDGE_MARGIN_PX
        at_high_edge = boxes[:, 2:] > np.array([placement.width, placement.height]) - EDGE_MARGIN_PX
        is_truncated = (at_low_edge | at_high_edge).any(axis=1)
        # A crown is roughly circular, so the untruncated side length gives the missing length of the other
        # side.
        missing = sizes.max(axis=1, keepdims=True) - sizes
        centres = (boxes[:, :2] + boxes[:, 2:] + missing * at_high_edge - missing * at_low_edge) / 2
        rays = self.cast_rays(frame, centres, CENTRE_SIGMA_M)
        width_m = sizes.max(axis=1) * placement.compute_gsd(centres)
        sigma_m = np.hypot(
            CENTRE_SIGMA_M, width_m * np.where(is_truncated, TRUNCATED_SIGMA_FRACTION, CENTRE_SIGMA_FRACTION)
        )
        return Rays(rays.frame, rays.origin, rays.ground, sigma_m, width_m / 2, ~is_truncated)

    def _compute_footprint(
        self, image: ImageObservations, window: Window, coverage: shapely.Geometry
    ) -> shapely.Geometry:
        if isinstance(image.placement, CameraPlacement):
            return coverage
        corners = shapely.get_coordinates(shapely.box(*window))
        cell = shapely.Polygon(self.local.convert_to_metres(image.placement.locate_pixels(corners).lonlat))
        covered_region = cell.intersection(shapely.make_valid(coverage))
        return covered_region if covered_region.area else cell


def _split_into_frames(image: ImageObservations) -> list[tuple[Window, Indices]]:
    """Return the window and box indices of each frame of `image` with boxes. A photo is one frame."""
    width, height = image.placement.width, image.placement.height
    gsd_m = image.placement.gsd_m if isinstance(image.placement, MapPlacement) else None
    if gsd_m is None:
        return [(Window(0, 0, width, height), np.arange(len(image.boxes)))]
    cell_counts = np.maximum(1, np.round(np.array([width, height]) * gsd_m / MOSAIC_CELL_SIZE_M))
    cell_size = np.ceil([width, height] / cell_counts).astype(np.intp)
    centres = np.clip((image.boxes[:, :2] + image.boxes[:, 2:]) / 2, 0, [width - 1, height - 1])
    corners, cell_indices = np.unique(
        centres.astype(np.intp) // cell_size * cell_size, axis=0, return_inverse=True
    )
    ends = np.minimum(corners + cell_size, [width, height])
    windows = [Window(*window) for window in np.hstack([corners, ends]).tolist()]
    return list(zip(windows, split_indices_by_group(cell_indices.ravel(), len(windows)), strict=True))


def _compute_camera_heights(images: Sequence[ImageObservations], frame: LocalFrame) -> Floats:
    """Return each camera's height in metres above one datum for the whole survey.

    Without an elevation model the datum is the take-off point. With one, `height_m` is measured to the
    terrain under each photo, so the recorded altitudes are used instead, shifted to the same datum.
    """
    cameras = [image.placement if isinstance(image.placement, CameraPlacement) else None for image in images]
    heights = np.array([camera.height_m if camera else 0.0 for camera in cameras])
    altitudes = np.array(
        [camera.altitude_m if camera and camera.terrain else None for camera in cameras], float
    )
    has_altitude = ~np.isnan(altitudes)
    if has_altitude.any():
        heights[has_altitude] = altitudes[has_altitude] - np.median(
            altitudes[has_altitude] - heights[has_altitude]
        )
    if any(isinstance(camera, MeasuredPlacement) for camera in cameras):
        indices = [index for index, camera in enumerate(cameras) if camera]
        footprints = [images[index].footprint for index in indices]
        heights[indices] = _align_measured_heights(
            list(filter(None, cameras)), footprints, heights[indices], frame
        )
    return heights


def _align_measured_heights(
    cameras: Sequence[CameraPlacement],
    footprints: Sequence[shapely.Geometry],
    recorded_m: Floats,
    frame: LocalFrame,
) -> Floats:
    """Return the heights at which each camera's ground meets that of its neighbours."""
    if len(cameras) < 2:
        return recorded_m
    centres = frame.convert_to_metres(shapely.get_coordinates(shapely.centroid(footprints)))
    neighbours = np.asarray(KDTree(centres).query(centres, min(HEIGHT_NEIGHBOUR_COUNT + 1, len(cameras)))[1])
    pairs = np.column_stack([np.repeat(np.arange(len(cameras)), neighbours.shape[1]), neighbours.ravel()])
    midpoints = np.repeat(frame.convert_to_lonlat(centres[pairs].mean(axis=1)), 2, axis=0)
    depth_m, error_m = np.empty((2, pairs.size))
    for camera, rows in zip(cameras, split_indices_by_group(pairs.ravel(), len(cameras)), strict=True):
        east_north = camera.frame.convert_to_metres(midpoints[rows])
        depth_m[rows] = camera.terrain.sample_depth(east_north) if camera.terrain else camera.height_m
        error_m[rows] = (
            camera.depth_errors.sample_depth(east_north)
            if isinstance(camera, MeasuredPlacement)
            else camera.height_m
        )
    return align_heights(
        recorded_m, pairs, depth_m[::2] - depth_m[1::2], np.hypot(error_m[::2], error_m[1::2])
    )


def _compute_pose_sigmas(placements: Sequence[LinkablePlacement]) -> Floats:
    sigmas = np.array([_compute_base_pose_sigma(placement) for placement in placements])
    # Heights are relative to take-off, and in hilly terrain each flight may take off from a different
    # elevation. Recorded altitudes are too unreliable to correct this, but they indicate which heights need a
    # larger sigma.
    take_off_m = np.array([_compute_take_off_altitude_m(placement) for placement in placements])
    if not np.isnan(take_off_m).all():
        deviation_m = np.nan_to_num(np.abs(take_off_m - np.nanquantile(take_off_m, 0.5, method="lower")))
        sigmas[:, 2] = np.hypot(sigmas[:, 2], np.minimum(deviation_m, MAX_TAKE_OFF_SIGMA_M))
    return sigmas


def _compute_take_off_altitude_m(placement: LinkablePlacement) -> float:
    if isinstance(placement, MapPlacement) or placement.terrain or placement.altitude_m is None:
        return math.nan
    return placement.altitude_m - placement.height_m


def _compute_base_pose_sigma(placement: LinkablePlacement) -> list[float]:
    if isinstance(placement, MapPlacement):
        shift_m = GPS_SIGMA_FRACTION * placement.accuracy_m
        return [shift_m, shift_m, FIXED_SIGMA, FIXED_SIGMA, FIXED_SIGMA, FIXED_SIGMA]
    if isinstance(placement, MeasuredPlacement):
        # Most of its error is common to its neighbours, which were adjusted with it.
        shift_m = max(MIN_GPS_SIGMA_M, placement.gps_error_m / SIGMAS_95)
        tilt = max(MIN_MEASURED_ANGLE_SIGMA, placement.pointing_error / SIGMAS_95)
        yaw = max(MIN_MEASURED_ANGLE_SIGMA, placement.roll_error / SIGMAS_95)
        return [shift_m, shift_m, HEIGHT_SIGMA_M, tilt, tilt, yaw]
    shift_m = max(MIN_GPS_SIGMA_M, GPS_SIGMA_FRACTION * placement.gps_error_m)
    tilt = TILT_SIGMA[placement.attitude.mount]
    return [shift_m, shift_m, HEIGHT_SIGMA_M, tilt, tilt, YAW_SIGMA]


def _estimate_relief_m(placement: LinkablePlacement) -> float:
    if isinstance(placement, MapPlacement) or placement.terrain:
        return DEM_RELIEF_M
    return max(DEM_RELIEF_M, FLAT_RELIEF_FRACTION * placement.height_m)

"""Links real photos with their tie points as detections, and scores the result."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from testing.linking_runner import link_images
from wiltwatch_app.context import AppContext
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.placement import Placement
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.photogrammetry.scene import Floats
from wiltwatch_models.core.source import Pixels, Window

SPACING_M = 3.0
BOX_M = 2.0


@dataclass(frozen=True)
class RealPhoto:
    placement: Placement
    pixels: Pixels
    points: dict[int, Floats]  # column, row, longitude and latitude of each tie point


@dataclass(frozen=True)
class LinkStatistics:
    pair_count: int  # pairs of views of the same point
    correct_count: int
    incorrect_count: int
    error_m: Floats
    accuracy_m: Floats


def read_flight(flight_directory: Path) -> list[RealPhoto]:
    with (flight_directory / "tiepoints.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    photos = []
    for name in sorted({row["image"] for row in rows}):
        with open_image(flight_directory / name, name) as reader:
            placement = resolve_image_metadata(reader, MetadataOverrides()).placement
            full_window = Window(0, 0, reader.width, reader.height)
            pixels = reader.read(full_window, (reader.width // 2, reader.height // 2))
        if placement is None or pixels is None:
            raise SystemExit(f"{name} has no georeference.")
        points = {
            int(row["point"]): np.array([float(row[key]) for key in ("col", "row", "lon", "lat")])
            for row in rows
            if row["image"] == name
        }
        photos.append(RealPhoto(placement, pixels, points))
    return photos


def subsample_tie_points(photos: Sequence[RealPhoto], seed: int) -> list[int]:
    """Return the ids of tie points at least `SPACING_M` (3 m) apart, selected greedily in random order."""
    positions = {point_id: point[2:] for photo in photos for point_id, point in photo.points.items()}
    frame = LocalFrame(*next(iter(positions.values())))
    selected_positions: dict[int, Floats] = {}
    for point_id in np.random.default_rng(seed).permutation(sorted(positions)).tolist():
        position = frame.convert_to_metres(positions[point_id])[0]
        if all(
            np.linalg.norm(position - other_position) >= SPACING_M
            for other_position in selected_positions.values()
        ):
            selected_positions[point_id] = position
    return list(selected_positions)


def link_points(
    context: AppContext, photos: Sequence[RealPhoto], point_ids: Sequence[int], features: bool
) -> LinkStatistics:
    visible_ids = [[point_id for point_id in point_ids if point_id in photo.points] for photo in photos]
    points = [
        np.reshape([p.points[n] for n in photo_point_ids], (-1, 4))
        for p, photo_point_ids in zip(photos, visible_ids, strict=True)
    ]
    images = []
    for photo, photo_points in zip(photos, points, strict=True):
        half_size_px = BOX_M / 2 / (photo.placement.gsd_m or 1)
        boxes = np.hstack([photo_points[:, :2] - half_size_px, photo_points[:, :2] + half_size_px])
        images.append((photo.placement, boxes, photo.pixels if features else None))
    link_result = link_images(context, images)

    view_point_ids = [point_id for photo_point_ids in visible_ids for point_id in photo_point_ids]
    pairs = [
        (view_point_ids[a] == view_point_ids[b], link_result.tree_ids[a] == link_result.tree_ids[b])
        for a, b in combinations(range(len(view_point_ids)), 2)
    ]
    is_same_point, is_linked = np.array(pairs).T
    true_lonlat = np.vstack(points)[:, 2:]
    frame = LocalFrame(*true_lonlat[0])
    error_m = np.linalg.norm(
        frame.convert_to_metres(link_result.lonlat) - frame.convert_to_metres(true_lonlat), axis=1
    )
    return LinkStatistics(
        int(is_same_point.sum()),
        int((is_same_point & is_linked).sum()),
        int((is_linked & ~is_same_point).sum()),
        error_m,
        link_result.accuracy_m,
    )

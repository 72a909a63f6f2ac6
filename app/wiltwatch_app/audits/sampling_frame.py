"""The sampling frame: all plots of a survey's searched ground, each with its area and suspicion."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import shapely
from sqlalchemy.orm import Session

from wiltwatch_app.audits import ground
from wiltwatch_app.audits.crowns import load_image_crowns
from wiltwatch_app.audits.partition import Geometries, divide_region
from wiltwatch_app.audits.suspicion import compute_suspicions
from wiltwatch_app.db.images import Image
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.ranking.evidence import load_candidate_evidence
from wiltwatch_app.storage import Storage
from wiltwatch_app.tiles.derived_files import get_colour_anomaly_path
from wiltwatch_app.trees.views import build_box_columns
from wiltwatch_models.core.boxes import Floats, Indices

AUDIT_PLOT_SIDE_M = 40
_IMAGES_PER_BATCH = 200


@dataclass(frozen=True)
class SamplingFrame:
    searched_image_ids: list[int]
    # Each array is (N,), for N plots.
    image_ids: Indices
    regions: Geometries  # in the image's pixels
    areas_m2: Floats  # nominal where the GSD is assumed
    suspicions: Floats

    def build_plot_rows(self, indices: Indices) -> list[dict[str, Any]]:
        """Return the `Plot` columns of the plots at `indices`, numbered in that order."""
        rows = []
        for number, index in enumerate(indices.tolist(), 1):
            region = self.regions[index]
            is_box = math.isclose(region.area, region.envelope.area)
            outline = None if is_box else shapely.geometry.mapping(region)
            columns = {"image_id": int(self.image_ids[index]), "number": number, "outline": outline}
            rows.append(columns | build_box_columns(region.bounds))
        return rows


def build_sampling_frame(
    db: Session, storage: Storage, survey_id: int, side_m: float, excluded: Mapping[int, shapely.Geometry]
) -> SamplingFrame:
    """Divide the survey's searched ground, each piece once, into plots about `side_m` wide.

    The ground of the `excluded` pixel regions, by image id, is left out of every image.
    """
    images = db.scalars(ground.build_searched_image_query(survey_id)).all()
    image_ids, regions, areas_m2, suspicions = [], [], [], []
    for batch in batched(_iter_image_plots(db, images, side_m, excluded), _IMAGES_PER_BATCH, strict=False):
        batch_images = [image for image, _ in batch]
        candidates = load_candidate_evidence(db, survey_id, [image.id for image in batch_images])
        crowns = load_image_crowns(db, survey_id, batch_images)
        for image, plots in batch:
            anomaly_path = get_colour_anomaly_path(storage, image)
            anomalies = np.load(anomaly_path).astype(float) if anomaly_path.exists() else np.empty((0, 3))
            image_ids += [image.id] * len(plots)
            regions += list(plots)
            areas_m2 += list(shapely.area(plots) * image.effective_gsd_m**2)
            suspicions += list(
                compute_suspicions(plots, anomalies, candidates.get(image.id), crowns[image.id])
            )
    return SamplingFrame(
        [image.id for image in images],
        np.array(image_ids, np.intp),
        np.array(regions, object),
        np.array(areas_m2, float),
        np.array(suspicions, float),
    )


def _iter_image_plots(
    db: Session, images: Sequence[Image], side_m: float, excluded: Mapping[int, shapely.Geometry]
) -> Iterator[tuple[Image, Geometries]]:
    """Yield each image that has plots, with their regions. An image with no footprint owns all its pixels."""
    owned_ground = ground.compute_owned_ground(images, AUDIT_PLOT_SIDE_M)
    excluded_ground = ground.locate_pixel_regions(db, excluded)
    excluded_ids, excluded_index = list(excluded_ground), shapely.STRtree(list(excluded_ground.values()))
    for image in images:
        region: shapely.Geometry = shapely.box(0, 0, image.width, image.height)
        excluded_region = excluded.get(image.id, shapely.Polygon())
        if (owned := owned_ground.get(image.id)) is not None:
            if owned.is_empty:
                continue
            if placement := load_placement(image.placement):
                region = ground.project_ground(placement, owned)
                indices = [index for index in excluded_index.query(owned) if excluded_ids[index] != image.id]
                other_ground = shapely.union_all(excluded_index.geometries[indices]) & owned.envelope
                excluded_region |= ground.project_ground(placement, other_ground)
        if len(plots := divide_region(region, side_m / image.effective_gsd_m, excluded_region)):
            yield image, plots

"""Selection of an image's placement and GSD from its own metadata and the uploaded overrides."""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple

from pyproj.exceptions import ProjError

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.camera import GPS_ERROR_M, CameraPlacement, PointPlacement, estimate_height_error_m
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.geo.crs import estimate_datum_error_m, is_in_area_of_use
from wiltwatch_app.geo.lens import Lens, has_cropped_aspect_ratio
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.map_placement import MOSAIC_ACCURACY_M, MapPlacement, Transform
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.geo.placement import Placement
from wiltwatch_app.geo.world_file import apply_exif_orientation
from wiltwatch_app.imagery.elevation import ElevationSource
from wiltwatch_app.imagery.photo import PhotoReader
from wiltwatch_app.imagery.readers import ImageReader
from wiltwatch_app.imagery.tags import PhotoTags
from wiltwatch_app.imagery.terrain_patch import attach_terrain
from wiltwatch_models.core.messages import Message, join_messages
from wiltwatch_models.core.source import ASSUMED_GSD_M

GsdSource = Literal["given", "geotransform", "measured", "camera_height", "assumed"]
_GSD_SOURCE_BY_KIND: dict[str, GsdSource] = {"map": "geotransform", "measured": "measured"}

# A crown is a few metres across.
MAX_GSD_M = 1.0
COARSE_GSD_M = 0.25
MIN_GSD_M = 0.0005
MAX_AREA_KM2 = 2000
MAX_GIGAPIXELS = 500
SIDECAR_REMEDY_MESSAGE = Message(
    "sidecar_remedy", t"Send it in one job with only the images that it describes."
)

# A lower height is below the canopy, which means that take-off was higher than the ground under the aircraft.
_MIN_HEIGHT_M = 10.0
_MAX_HEIGHT_M = 5000.0
_DEFAULT_HEIGHT_M = 120.0
_DEFAULT_DIAGONAL_PER_HEIGHT = 1.8
_MIN_CAMERA_DEPRESSION = math.radians(20)
# Exceeds GPS error plus shutter lag, so a position that differs by more belongs to another photo.
MAX_POSITION_SHIFT_M = 50.0


class SidecarGeoreference(NamedTuple):
    """The camera fix or world file transform that one sidecar gives for an image."""

    file_name: str
    fix: CameraFix | None
    world_file: Transform | None
    crs: str | None = None


@dataclass(frozen=True)
class MetadataOverrides:
    """Metadata uploaded with an image. It takes precedence over the metadata embedded in the image."""

    gsd_m: float | None = None
    crs: str | None = None
    world_file: Transform | None = None
    fix: CameraFix | None = None
    # Later georeferences that may describe a same-named image from another memory card.
    disputed: tuple[SidecarGeoreference, ...] = ()
    # Newest first.
    elevation_sources: tuple[ElevationSource, ...] = ()
    # The result of registering the photo with its neighbours.
    measurement: MeasuredPlacement | None = None
    notes: tuple[Message, ...] = ()

    def apply_georeference(self, georeference: SidecarGeoreference) -> MetadataOverrides:
        """Return a copy in which `georeference` replaces the values from earlier sidecars of its kind."""
        remaining = tuple(
            candidate
            for candidate in self.disputed
            if bool(candidate.world_file) != bool(georeference.world_file)
        )
        if georeference.world_file:
            return replace(
                self, world_file=georeference.world_file, crs=georeference.crs or self.crs, disputed=remaining
            )
        return replace(self, fix=georeference.fix, disputed=remaining)


@dataclass(frozen=True)
class ImageMetadata:
    placement: Placement | None
    gsd_m: float
    gsd_source: GsdSource
    taken_at: datetime | None
    note: Message | None


def resolve_image_metadata(reader: ImageReader, overrides: MetadataOverrides) -> ImageMetadata:
    """Resolve the placement, GSD and capture time without reading pixels.

    A missing georeference is not an error: the result's `note` states what is missing.
    """
    notes = list(overrides.notes)
    overrides = _resolve_disputes(reader, overrides, notes)
    crs, transform = _resolve_crs_and_transform(reader, overrides)
    placement: Placement | None
    if transform:
        placement = _build_map_placement(reader, crs, transform, overrides, notes)
    else:
        placement = _build_camera_placement(reader, overrides, notes)
    gsd_m, gsd_source = _resolve_gsd(placement, overrides)
    _validate_resolution(reader, gsd_m)
    if gsd_source == "assumed":
        notes.append(
            Message(
                "gsd_unknown",
                t"The resolution is unknown, so the image is searched at several scales, and no "
                t"sizes or areas are given. Set gsd if you know it.",
            )
        )
    elif gsd_m > COARSE_GSD_M:
        gsd_cm = gsd_m * 100
        notes.append(Message("gsd_coarse", t"At {gsd_cm:.0f} cm a pixel, small crowns will be missed."))
    taken_at = reader.tags.taken_at or (None if isinstance(reader, PhotoReader) else reader.taken_at)
    return ImageMetadata(placement, gsd_m, gsd_source, taken_at, join_messages(notes))


def resolve_camera_prior(reader: ImageReader, overrides: MetadataOverrides) -> CameraPrior | None:
    """Return the input to registration, or None unless the image is a downward photo with a GPS position."""
    overrides = _resolve_disputes(reader, overrides, [])
    tags, fix = reader.tags, _resolve_camera_fix(reader, overrides)
    is_map = _resolve_crs_and_transform(reader, overrides)[1] is not None
    is_horizontal = fix.attitude and fix.attitude.depression < _MIN_CAMERA_DEPRESSION
    if fix.lonlat is None or is_map or is_horizontal or tags.is_fisheye:
        return None
    return CameraPrior(
        width=reader.width,
        height=reader.height,
        lonlat=fix.lonlat,
        fix=fix,
        lens=tags.lens,
        taken_at=tags.taken_at,
    )


def _resolve_disputes(
    reader: ImageReader, overrides: MetadataOverrides, notes: list[Message]
) -> MetadataOverrides:
    """Apply each of `overrides.disputed` that moves the image by at most `MAX_POSITION_SHIFT_M`."""
    for georeference in overrides.disputed:
        if (distance_m := compute_position_shift_m(reader, overrides, georeference)) <= MAX_POSITION_SHIFT_M:
            overrides = overrides.apply_georeference(georeference)
        else:
            shift = format_position_shift(distance_m)
            notes.append(
                Message(
                    "sidecar_name_reused",
                    t"{georeference.file_name} was not used: it would move this image {shift}, so it may "
                    t"describe another image of the same name. {SIDECAR_REMEDY_MESSAGE}",
                )
            )
    return overrides


def compute_position_shift_m(
    reader: ImageReader, overrides: MetadataOverrides, georeference: SidecarGeoreference
) -> float:
    """Return how far `georeference` would move the image, in metres, or 0 if it had no position."""
    get_position = (
        _locate_centre
        if georeference.world_file
        else lambda *arguments: _resolve_camera_fix(*arguments).lonlat
    )
    before, after = (
        get_position(reader, overrides),
        get_position(reader, overrides.apply_georeference(georeference)),
    )
    if before is None:
        return 0.0
    return math.hypot(*LocalFrame(*before).convert_to_metres(after)[0]) if after else math.inf


def format_position_shift(distance_m: float) -> Message:
    return (
        Message("shift_distance", t"by {distance_m:,.0f} m")
        if math.isfinite(distance_m)
        else Message("shift_off_map", t"off the map")
    )


def _locate_centre(reader: ImageReader, overrides: MetadataOverrides) -> tuple[float, float] | None:
    crs, transform = _resolve_crs_and_transform(reader, overrides)
    placement = _build_map_placement(reader, crs, transform, overrides, []) if transform else None
    return (
        tuple(placement.locate_pixels([reader.width / 2, reader.height / 2]).lonlat[0]) if placement else None
    )


def _resolve_gsd(placement: Placement | None, overrides: MetadataOverrides) -> tuple[float, GsdSource]:
    if overrides.gsd_m:
        return overrides.gsd_m, "given"
    if placement and (gsd_m := placement.gsd_m):
        # Rounded to 4 significant digits, so that tiling is identical on every machine.
        return float(f"{gsd_m:.4g}"), _GSD_SOURCE_BY_KIND.get(placement.kind, "camera_height")
    return ASSUMED_GSD_M, "assumed"


def _validate_resolution(reader: ImageReader, gsd_m: float) -> None:
    if gsd_m > MAX_GSD_M:
        raise InvalidInputError(
            "gsd_too_coarse",
            t"{reader.name} has {gsd_m:.3g} m a pixel, too coarse to show a single tree. Send imagery of "
            t"{MAX_GSD_M:g} m a pixel or finer.",
        )
    if gsd_m < MIN_GSD_M:
        raise InvalidInputError(
            "gsd_too_fine",
            t"{reader.name} would have {gsd_m:.2g} m a pixel, which no flight gives. Check its coordinate "
            t"system, or send it with gsd.",
        )
    gigapixels = reader.width * reader.height / 1e9
    if gigapixels > MAX_GIGAPIXELS:
        raise InvalidInputError(
            "image_too_many_pixels",
            t"{reader.name} has {gigapixels:,.0f} gigapixels, over the limit of {MAX_GIGAPIXELS}. Cut it "
            t"into parts.",
        )
    area_km2 = gigapixels * gsd_m**2 * 1000
    if area_km2 > MAX_AREA_KM2:
        raise InvalidInputError(
            "image_area_too_large",
            t"{reader.name} spans {area_km2:,.0f} km2, over the limit of {MAX_AREA_KM2:,} km2. Cut it into "
            t"parts.",
        )


def _resolve_crs_and_transform(
    reader: ImageReader, overrides: MetadataOverrides
) -> tuple[str | None, Transform | None]:
    embedded_crs, embedded_transform = (None, None) if isinstance(reader, PhotoReader) else reader.header[:2]
    if overrides.world_file is None:
        return embedded_crs or overrides.crs, embedded_transform
    return overrides.crs or embedded_crs, apply_exif_orientation(
        overrides.world_file, reader.tags.orientation, reader.width, reader.height
    )


def _build_map_placement(
    reader: ImageReader,
    crs: str | None,
    transform: Transform,
    overrides: MetadataOverrides,
    notes: list[Message],
) -> MapPlacement | None:
    if crs is None:
        notes.append(
            Message(
                "crs_missing",
                t"It has map coordinates but no coordinate system, so no position. Send it again with crs.",
            )
        )
        return None
    a, b, east, d, e, north = transform
    try:
        placement = MapPlacement(
            width=reader.width,
            height=reader.height,
            crs=crs,
            transform=transform,
            origin="world_file" if overrides.world_file else "geotiff",
            accuracy_m=MOSAIC_ACCURACY_M + estimate_datum_error_m(crs, east, north),
        )
        lon, lat = placement.locate_pixels([reader.width / 2, reader.height / 2]).lonlat[0]
    except ProjError:
        notes.append(
            Message(
                "crs_not_transformable",
                t"Its coordinate system cannot be transformed to WGS 84, so it has no position.",
            )
        )
        return None
    if a * e == b * d or not is_in_area_of_use(crs, lon, lat):
        notes.append(
            Message(
                "corner_outside_crs",
                t"Its corner at {east:.8g}, {north:.8g} does not fit its coordinate system, so it has no "
                t"position. Check crs.",
            )
        )
        return None
    if not (isinstance(reader, PhotoReader) or overrides.world_file) and reader.header.fit_error_px:
        fit_error_m = reader.header.fit_error_px * (placement.gsd_m or 0)
        return placement.model_copy(update={"accuracy_m": round(placement.accuracy_m + fit_error_m, 1)})
    return placement


def _build_camera_placement(
    reader: ImageReader, overrides: MetadataOverrides, notes: list[Message]
) -> Placement | None:
    tags, fix = reader.tags, _resolve_camera_fix(reader, overrides)
    if fix.lonlat is None and (missing_tags := tags.missing_hemisphere_tags):
        notes.append(
            Message(
                "gps_no_hemisphere",
                t"Its GPS position has no hemisphere ({missing_tags} missing), so its trees are not on the "
                t"map. Send the original, or a position list.",
            )
        )
        return None
    if fix.lonlat is None:
        notes.append(
            Message(
                "position_missing",
                t"It has no GPS position or georeference, so its trees are not on the map.",
            )
        )
        return None
    if fix.attitude and fix.attitude.depression < _MIN_CAMERA_DEPRESSION:
        notes.append(
            Message(
                "camera_faces_horizon",
                t"The camera looked at the horizon, not down, so its trees are not on the map.",
            )
        )
        return None
    if tags.is_fisheye:
        notes.append(
            Message("camera_fisheye", t"A fisheye lens sees to the horizon, so its trees are not on the map.")
        )
        return None
    if measurement := overrides.measurement:
        return attach_terrain(measurement, fix, overrides.elevation_sources)[0] or measurement
    lens, height_m = _resolve_lens_and_height(tags, fix, overrides.gsd_m)
    if fix.attitude and lens and tags.sensor_orientation:
        camera = CameraPlacement(
            width=reader.width,
            height=reader.height,
            lon=fix.lonlat[0],
            lat=fix.lonlat[1],
            height_m=height_m or _DEFAULT_HEIGHT_M,
            altitude_m=fix.altitude_m,
            attitude=fix.attitude,
            lens=lens,
            gps_error_m=fix.gps_error_m or GPS_ERROR_M,
            # A height that was derived from `gsd_m` does not depend on the take-off point.
            height_error_m=estimate_height_error_m(height_m) if height_m and height_m == fix.height_m else 0,
            is_cropped=has_cropped_aspect_ratio(reader.width, reader.height),
        )
        terrain_camera, note = attach_terrain(camera, fix, overrides.elevation_sources)
        notes += [note] if note else []
        if terrain_camera:
            return terrain_camera
        if height_m:
            return camera
    cause = _describe_missing_metadata(tags, fix, lens)
    notes.append(Message("position_of_camera_only", t"Its trees get the camera's position, since {cause}."))
    diagonal_px = math.hypot(reader.width, reader.height)
    diagonal_per_height = diagonal_px / lens.focal_px[0] if lens else _DEFAULT_DIAGONAL_PER_HEIGHT
    if overrides.gsd_m:
        diagonal_m = diagonal_px * overrides.gsd_m
    else:
        # The recorded height is above the take-off point, so the ground may be much farther away.
        max_height_m = max(height_m or 0, _DEFAULT_HEIGHT_M)
        diagonal_m = max(0 if height_m else diagonal_px * ASSUMED_GSD_M, diagonal_per_height * max_height_m)
    return PointPlacement(
        width=reader.width,
        height=reader.height,
        lon=fix.lonlat[0],
        lat=fix.lonlat[1],
        accuracy_m=round(diagonal_m + GPS_ERROR_M, 1),
        nadir_gsd_m=height_m / lens.focal_px[0] if height_m and lens else None,
    )


def _resolve_camera_fix(reader: ImageReader, overrides: MetadataOverrides) -> CameraFix:
    return reader.tags.fix.apply_overrides(overrides.fix) if overrides.fix else reader.tags.fix


def _resolve_lens_and_height(
    tags: PhotoTags, fix: CameraFix, gsd_m: float | None
) -> tuple[Lens | None, float | None]:
    """Return the lens and the height in metres. Any two of focal length, height and GSD give the third."""
    lens = tags.lens
    height_m = fix.height_m if _MIN_HEIGHT_M <= (fix.height_m or 0) <= _MAX_HEIGHT_M else None
    if gsd_m and fix.attitude:
        height_per_focal_px = gsd_m * math.sin(fix.attitude.depression)
        if lens and not height_m:
            height_m = lens.focal_px[0] * height_per_focal_px
        elif height_m and not lens:
            focal_px = height_m / height_per_focal_px
            lens = Lens(focal_px=(focal_px, focal_px), orientation=tags.sensor_orientation or 1)
    return lens, height_m


def _describe_missing_metadata(tags: PhotoTags, fix: CameraFix, lens: Lens | None) -> Message:
    if fix.attitude is None:
        return Message(
            "camera_angles_unknown",
            t"the camera's angles are unknown: send a position list with yaw, pitch and roll",
        )
    if tags.sensor_orientation is None:
        return Message("photo_rotated", t"it was turned after it was taken: send the original")
    if lens is None:
        return Message("focal_length_unknown", t"its focal length is unknown: send it again with gsd")
    return Message(
        "camera_height_unknown",
        t"its height above the ground is unknown: send an elevation model, or send it again with gsd",
    )

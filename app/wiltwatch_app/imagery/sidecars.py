"""Sidecar files: classification, parsing, and matching to images by name."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import BaseModel

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.map_placement import Transform
from wiltwatch_app.geo.position_list import MAX_CITED_ITEMS, Position, parse_position_list
from wiltwatch_app.geo.world_file import parse_world_file
from wiltwatch_app.imagery.bands import is_spectral_band
from wiltwatch_app.imagery.elevation import is_elevation_model
from wiltwatch_app.imagery.exif import read_tiff_exif
from wiltwatch_app.imagery.file_names import (
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    WORLD_SUFFIXES,
    get_image_keys,
    get_world_file_key,
)
from wiltwatch_app.imagery.georeferencing import (
    SIDECAR_REMEDY_MESSAGE,
    MetadataOverrides,
    SidecarGeoreference,
)
from wiltwatch_app.imagery.raster import read_header
from wiltwatch_app.imagery.readers import detect_driver
from wiltwatch_app.imagery.tags import parse_band_names
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.text_encoding import decode_text

MAX_TEXT_BYTES = 20_000_000
SPECTRAL_BAND_NOTE = Message(
    "spectral_band_skipped",
    t"Skipped: it is one band of a multispectral capture. Only the capture's colour photo is searched.",
)


class SidecarMetadata(BaseModel):
    """The metadata that a sidecar gives for one image."""

    fix: CameraFix | None = None
    world_file: Transform | None = None
    gsd_m: float | None = None

    def build_georeference(self, file_name: str, crs: str | None = None) -> SidecarGeoreference:
        return SidecarGeoreference(file_name, self.fix, self.world_file, crs)

    def merge_into_overrides(self, overrides: MetadataOverrides) -> MetadataOverrides:
        return (
            replace(overrides, gsd_m=self.gsd_m)
            if self.gsd_m
            else overrides.apply_georeference(self.build_georeference(""))
        )


class SidecarEntry(NamedTuple):
    image_key: str
    metadata: SidecarMetadata


def detect_file_kind(path: Path, name: str) -> FileKind:
    """Classify a file. An unknown suffix is classified as an image, whose content is validated later."""
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in WORLD_SUFFIXES:
        return FileKind.WORLD_FILE
    if suffix in LIST_SUFFIXES:
        return FileKind.POSITIONS
    if IMAGE_SUFFIXES.get(suffix) != ".tif":
        return FileKind.IMAGE
    if _is_spectral_band_file(path, name):
        return FileKind.SPECTRAL_BAND
    return FileKind.ELEVATION if is_elevation_model(path, name) else FileKind.IMAGE


def _is_spectral_band_file(path: Path, name: str) -> bool:
    try:
        if detect_driver(path, name) != "GTiff":
            return False
        band_names = read_header(path, name).band_names
    except InvalidInputError:
        return False
    return len(band_names) == 1 and is_spectral_band(
        name, [*band_names, *parse_band_names(read_tiff_exif(path))]
    )


def read_sidecar_entries(
    path: Path, name: str, kind: FileKind, crs: str | None, notes: list[Message] | None = None
) -> list[SidecarEntry]:
    """Read a world file or a position list, and append to `notes` what part of it was not used."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        max_mb = MAX_TEXT_BYTES // 10**6
        raise InvalidInputError(
            "sidecar_too_large", t"{name} is over the limit of {max_mb} MB for a text file."
        )
    if (text := decode_text(path.read_bytes())) is None:
        raise InvalidInputError("sidecar_not_text", t"{name} is not text. Save it as CSV in UTF-8.")
    if kind == FileKind.WORLD_FILE:
        return [
            SidecarEntry(get_world_file_key(name), SidecarMetadata(world_file=parse_world_file(text, name)))
        ]
    positions_by_key: dict[str, Position] = {}
    for position in parse_position_list(text, name, crs, notes):
        first_position = positions_by_key.setdefault(get_image_keys(position.photo_name)[0], position)
        if first_position.fix != position.fix:
            raise InvalidInputError(
                "sidecar_two_positions",
                t"{name} gives two positions for {position.photo_name}, on lines {first_position.line} and "
                t"{position.line}. Send each card's photos as a job of their own, with their own list.",
            )
    return [
        SidecarEntry(key, SidecarMetadata(fix=position.fix)) for key, position in positions_by_key.items()
    ]


def build_name_index[Key](images: Iterable[tuple[Key, str]]) -> dict[str, set[Key]]:
    """Index `images`, given as (id, name) pairs, by every key that a sidecar may use for them."""
    index: dict[str, set[Key]] = defaultdict(set)
    for image, name in images:
        for key in get_image_keys(name):
            index[key].add(image)
    return dict(index)


def match_image[Key](image_key: str, name: str, indexes: Sequence[Mapping[str, set[Key]]]) -> Key | None:
    """Return the image for `image_key` from the first of `indexes` that contains the key, or None.

    Raises `InvalidInputError`, citing the sidecar `name`, if several images match.
    """
    images = next((index[image_key] for index in indexes if image_key in index), set())
    if len(images) > 1:
        image_count = len(images)
        raise InvalidInputError(
            "sidecar_name_ambiguous",
            t"{name} was not used: {image_count} different images are named {image_key}. "
            t"{SIDECAR_REMEDY_MESSAGE}",
        )
    return next(iter(images), None)


def describe_unmatched_entries(entries: Sequence[SidecarEntry], index: Container[str]) -> list[Message]:
    """Return a note that names the `entries` whose image is not in the name `index`, or no note."""
    names = [entry.image_key for entry in entries if entry.image_key not in index]
    if not (row_count := len(names)):
        return []
    return [
        Message(
            "position_list_unmatched_rows",
            t"Rows that match no photo sent with it ({row_count}): {names[:MAX_CITED_ITEMS]}. "
            t"If a name is garbled, save the list as UTF-8.",
        )
    ]

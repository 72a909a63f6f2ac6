"""Detection on local files and directories without a database, for `wiltwatch detect`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from pathlib import Path
from tempfile import TemporaryDirectory

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.imagery.batch_registration import BatchRegistration
from wiltwatch_app.imagery.colour import require_natural_colour
from wiltwatch_app.imagery.elevation import ElevationOrigin, ElevationSource, read_elevation
from wiltwatch_app.imagery.file_names import IMAGE_SUFFIXES, get_image_keys
from wiltwatch_app.imagery.georeferencing import ImageMetadata, MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.inference import (
    SerializedDetection,
    detect_in_window,
    merge_block_results,
    plan_blocks,
    require_valid_data,
)
from wiltwatch_app.imagery.locations import Place, georeference_pixels
from wiltwatch_app.imagery.raster import RasterReader
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.imagery.sidecars import (
    SPECTRAL_BAND_NOTE,
    build_name_index,
    describe_unmatched_entries,
    detect_file_kind,
    match_image,
    read_sidecar_entries,
)
from wiltwatch_app.imagery.tie_point_store import FeatureRegion
from wiltwatch_models.core.directory_walk import walk_files
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.threads import get_thread_count
from wiltwatch_models.inference.model import Model

_MAX_CONCURRENT_IMAGES = 3
_GPU_CONCURRENT_IMAGES = 8


class GeoreferencedDetection(Place, SerializedDetection):
    image_name: str


@dataclass
class Batch:
    """The display name and metadata overrides of each image, by path."""

    images: dict[Path, str] = field(default_factory=dict)
    overrides: dict[Path, MetadataOverrides] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def indexes(self) -> dict[Path | None, dict[str, set[Path]]]:
        """Image name indexes by directory. The key None indexes all images.

        Each memory card's directory may have its own position list and its own DJI_0001.JPG.
        """
        images_by_directory: dict[Path | None, list[Path]] = defaultdict(list, {None: list(self.images)})
        for image in self.images:
            images_by_directory[image.parent].append(image)
        return {
            directory: build_name_index((path, path.name) for path in images)
            for directory, images in images_by_directory.items()
        }


def collect_batch(paths: Sequence[Path], base_overrides: MetadataOverrides) -> Batch:
    """Collect the images under `paths` and apply their sidecars on top of `base_overrides`.

    An invalid sidecar raises `InvalidInputError` if it is listed in `paths`, and adds a warning if it was
    found in a directory.
    """
    batch, sidecars, explicit_paths = Batch(), {}, set(paths)

    def record_read_warning(error: OSError) -> None:
        batch.warnings.append(f"{error.filename} cannot be read: {error.strerror}.")

    for path, name in _iter_files(paths, record_read_warning):
        kind = detect_file_kind(path, path.name)
        if kind == FileKind.SPECTRAL_BAND:
            batch.warnings.append(f"{name}: {SPECTRAL_BAND_NOTE}")
        elif kind != FileKind.IMAGE:
            sidecars[path] = kind
        elif path in explicit_paths or path.suffix.lower() in IMAGE_SUFFIXES:
            batch.images[path] = name
    if not batch.images:
        paths_text = ", ".join(map(str, paths))
        raise InvalidInputError("no_images_found", t"There is no JPEG, PNG or GeoTIFF image in {paths_text}.")
    if len(set(batch.images.values())) < len(batch.images):
        batch.images = {path: path.as_posix() for path in batch.images}
    batch.overrides = dict.fromkeys(batch.images, base_overrides)
    for path, kind in (_find_sibling_world_files(explicit_paths & batch.images.keys()) | sidecars).items():
        try:
            _apply_sidecar(batch, path, kind, base_overrides)
        except InvalidInputError as error:
            if path in explicit_paths:
                raise
            batch.warnings.append(str(error))
    return batch


def _iter_files(paths: Sequence[Path], on_error: Callable[[OSError], None]) -> Iterator[tuple[Path, str]]:
    for path in paths:
        if not path.is_dir():
            yield path, path.name
            continue
        for file in sorted(walk_files(path, on_error)):
            yield file, file.relative_to(path).as_posix()


def _find_sibling_world_files(images: set[Path]) -> dict[Path, FileKind]:
    stems = defaultdict(set)
    for image in images:
        stems[image.parent].add(get_image_keys(image.name)[1])
    siblings = (
        file
        for directory in stems
        for file in directory.iterdir()
        if get_image_keys(file.stem)[1] in stems[directory]
    )
    non_images = (file for file in siblings if file.suffix.lower() not in IMAGE_SUFFIXES)
    return {
        file: FileKind.WORLD_FILE
        for file in non_images
        if detect_file_kind(file, file.name) == FileKind.WORLD_FILE
    }


def _apply_sidecar(batch: Batch, path: Path, kind: FileKind, base_overrides: MetadataOverrides) -> None:
    if kind == FileKind.ELEVATION:
        source = ElevationSource(read_elevation(path, path.name), path)
        other_source = source._replace(origin=ElevationOrigin.OTHER_PHOTOS)
        for image_path, overrides in batch.overrides.items():
            # A model in a directory of photos belongs to that flight.
            is_other_flight = path.parent != image_path.parent and path.parent in batch.indexes
            sources = (other_source if is_other_flight else source, *overrides.elevation_sources)
            batch.overrides[image_path] = replace(overrides, elevation_sources=sources)
        return
    index = batch.indexes.get(path.parent) or batch.indexes[None]
    notes: list[Message] = []
    entries = read_sidecar_entries(path, path.name, kind, base_overrides.crs, notes)
    metadata_by_image = {
        match_image(entry.image_key, path.name, [index]): entry.metadata for entry in entries
    }
    if metadata_by_image.keys() == {None}:
        raise InvalidInputError(
            "sidecar_matches_no_image", t"{path.name} was not used: it names none of the images."
        )
    batch.warnings += [f"{path.name}: {note}" for note in describe_unmatched_entries(entries, index) + notes]
    for image, metadata in metadata_by_image.items():
        if image:
            batch.overrides[image] = metadata.merge_into_overrides(batch.overrides[image])


@dataclass(frozen=True)
class ImageResult:
    """One image's detections and its note (as shown for a job), or its error message."""

    name: str
    detections: list[GeoreferencedDetection] = field(default_factory=list)
    note: str | None = None
    error: str | None = None
    metadata: ImageMetadata | None = None
    region: FeatureRegion | None = None


def detect_batch(
    model: Model, batch: Batch, cache_directory: Path, min_score: float | None = None
) -> Iterator[ImageResult]:
    """Yield results in the order of `batch`. Images run concurrently, since JPEG decoding is
    single-threaded. Image features and their matches are kept in `cache_directory`.
    """
    registration = BatchRegistration(batch.overrides, cache_directory)

    def process_image(path: Path) -> ImageResult:
        name = batch.images[path]
        try:
            result = detect_in_file(model, path, name, registration.measure_overrides(path), min_score)
            return replace(result, region=registration.regions.get(path))
        except (InvalidInputError, OSError) as error:
            return ImageResult(name, error=str(error))

    # Unlike `ThreadPoolExecutor` threads, `ThreadPool` threads do not delay Ctrl-C until their images finish.
    with ThreadPool(get_concurrent_image_count(model)) as pool:
        yield from pool.imap(process_image, batch.images)


def get_concurrent_image_count(model: Model) -> int:
    return _GPU_CONCURRENT_IMAGES if model.uses_gpu else min(get_thread_count() + 1, _MAX_CONCURRENT_IMAGES)


def detect_in_file(
    model: Model, path: Path, name: str, overrides: MetadataOverrides, min_score: float | None
) -> ImageResult:
    with open_image(path, name) as reader, TemporaryDirectory() as temporary_directory:
        metadata = resolve_image_metadata(reader, overrides)
        if isinstance(reader, RasterReader) and reader.has_slow_window_reads:
            path = Path(temporary_directory) / "tiled.tif"
            reader.write_tiled_copy(path)
        with open_image(path, name) as source:
            windows = plan_blocks(source, metadata.gsd_m, model.card)
            result = merge_block_results(
                [
                    detect_in_window(
                        model, source, metadata.gsd_m, block, min_score, gsd_source=metadata.gsd_source
                    )
                    for block in windows
                ]
            )
            require_natural_colour(source)
    require_valid_data(result, name)
    centres = [
        ((x0 + x1) / 2, (y0 + y1) / 2)
        for x0, y0, x1, y1 in (detection.box for detection in result.detections)
    ]
    detection_positions = zip(
        result.detections, georeference_pixels(metadata.placement, centres), strict=True
    )
    detections = [
        GeoreferencedDetection(image_name=name, **dict(detection), **dict(position))
        for detection, position in detection_positions
    ]
    return ImageResult(name, detections, metadata.note, metadata=metadata)

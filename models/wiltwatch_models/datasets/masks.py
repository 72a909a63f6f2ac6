"""Lossless conversion between an image's mask and the polygon of each crown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from io import BytesIO

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from rasterio import Affine, features
from scipy import ndimage

from wiltwatch_models.core.boxes import get_enclosing_window
from wiltwatch_models.core.detection import DISEASED, Outline
from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.source import Pixels, Window
from wiltwatch_models.datasets.classes import normalize_class_name
from wiltwatch_models.datasets.files import FileCollection, RelativePath
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID, VocObject

LABEL_MAP = "labelmap.txt"
LABELME_CLASS_NAMES = "class_names.txt"
BACKGROUND = "background"
MAX_REGIONS = 10_000
MAX_EDGE_PX = 1_000_000
_MAX_IMAGE_BYTES = 2 * 10**9

ColorMap = dict[str, tuple[int, ...]]
Region = NDArray[np.bool_]

# For masks that come with no list of classes: index 1, or its colour in the VOC palette.
DEFAULT_COLOURS: ColorMap = {DISEASED: (128, 0, 0)}


def open_image(files: FileCollection, name: RelativePath) -> tuple[Image.Image, int]:
    """Return the upright image, and the EXIF orientation that was applied to it."""
    if files.get_size_bytes(name) > _MAX_IMAGE_BYTES:
        max_gb = _MAX_IMAGE_BYTES // 10**9
        raise LimitError("dataset_image_too_large", t"{name} is over {max_gb} GB. Cut it into tiles.")
    try:
        image = Image.open(BytesIO(files.read_bytes(name)), formats=("JPEG", "PNG", "TIFF"))
        exif_orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return ImageOps.exif_transpose(image), exif_orientation
    except UnidentifiedImageError as error:
        raise ModelError(
            "dataset_image_format", t"{name} is not a JPEG, PNG or TIFF image that can be read."
        ) from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ModelError("dataset_image_unreadable", t"{name} cannot be read as an image: {error}") from error


def read_label_map(files: FileCollection, name: RelativePath) -> ColorMap:
    """Return CVAT's class colors in class index order, from lines such as `dead pine:128,0,0::`."""
    color_map = {}
    for line_number, line in enumerate(files.read_lines(name), 1):
        if line and not line.startswith("#"):
            label, _, remainder = line.partition(":")
            colour = [part.strip() for part in remainder.partition(":")[0].split(",")]
            if len(colour) != 3 or not all(part.isdecimal() and len(part) <= 3 for part in colour):
                raise ModelError(
                    "label_map_invalid", t"{name}, line {line_number} must look like: dead pine:128,0,0::"
                )
            color_map[normalize_class_name(label)] = tuple(map(int, colour))
    return color_map


def read_labelme_classes(files: FileCollection, name: RelativePath) -> ColorMap:
    """Return labelme's classes in index order, with their colours in the VOC palette."""
    lines = [line for line in files.read_lines(name) if line and line != "__ignore__"]
    class_names = [normalize_class_name(line) for line in lines if line not in ("_background_", BACKGROUND)]
    return {label: _compute_voc_colour(index) for index, label in enumerate((BACKGROUND, *class_names))}


def _compute_voc_colour(index: int) -> tuple[int, ...]:
    """Spread the bits of `index` over red, green and blue, from their highest bits down."""
    return tuple(sum((index >> (3 * bit + band) & 1) << (7 - bit) for bit in range(3)) for band in range(3))


def is_mask_empty(files: FileCollection, name: RelativePath) -> bool:
    image, _ = open_image(files, name)
    return not np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB")).any()


def read_mask(
    files: FileCollection, name: RelativePath, size: tuple[int, int], boxed_objects: Sequence[VocObject]
) -> Pixels:
    """Read a mask that needs no label map. `boxed_objects` distinguishes void from crowns stored as 255."""
    mask = _read_mask_array(files, name, size)
    box_masks = (
        mask[get_enclosing_window(np.array(voc_object.box)).slices]
        for voc_object in boxed_objects
        if voc_object.label == DISEASED
    )
    is_white = MASK_DISEASED not in mask and any(
        box_mask.any() and not box_mask.all() for box_mask in box_masks
    )
    if is_white or mask.ndim != 2 or not np.isin(mask, (0, MASK_DISEASED, MASK_VOID)).all():
        raise ModelError(
            "mask_values_invalid",
            t"{name} must be a one-band or palette image with 0 for background, 1 for diseased and "
            t"{MASK_VOID} for void. For other values or colours, name the classes in a {LABEL_MAP}.",
        )
    return mask


def read_regions(
    files: FileCollection, name: RelativePath, size: tuple[int, int], color_map: ColorMap
) -> dict[str, Region]:
    """Return a boolean mask for each class that occurs in the mask file."""
    mask = _read_mask_array(files, name, size)
    known_colours = {BACKGROUND: (0, 0, 0)} | color_map

    def select_pixels(index: int, colour: tuple[int, ...]) -> Region:
        if mask.ndim == 3:
            return np.asarray((mask[..., :3] == colour).all(axis=2))
        # A one-band mask holds the index or, for a class with a grey colour, that grey level.
        is_grey_level = len(set(colour)) == 1 and colour[0] >= len(known_colours)
        return np.isin(mask, (index, colour[0]) if is_grey_level else index)

    regions, is_known = {}, select_pixels(MASK_VOID, _compute_voc_colour(MASK_VOID))
    for index, (label, colour) in enumerate(known_colours.items()):
        is_known |= (region := select_pixels(index, colour))
        if label != BACKGROUND and region.any():
            regions[label] = region
    # A mask whose only marks are 255 paints its crowns white. Void only ever borders a class.
    if mask.ndim == 2 and not regions:
        is_known &= mask != MASK_VOID
    if not is_known.all():
        value = ",".join(map(str, np.atleast_1d(mask[~is_known][0])[:3]))
        raise ModelError(
            "mask_value_unnamed",
            t"{name} has pixels of value {value}, which belongs to no class. Add its class to {LABEL_MAP}.",
        )
    return regions


def read_instances(files: FileCollection, name: RelativePath, size: tuple[int, int]) -> NDArray[np.int64]:
    """Return an (H, W) instance id per pixel. Touching crowns have different ids."""
    mask = np.atleast_3d(_read_mask_array(files, name, size))[..., :3]
    return np.asarray(mask @ (256 ** np.arange(mask.shape[2])), np.int64)


def _read_mask_array(files: FileCollection, name: RelativePath, size: tuple[int, int]) -> Pixels:
    image, _ = open_image(files, name)
    if image.size != size:
        expected_width, expected_height = size
        raise ModelError(
            "mask_size_mismatch",
            t"{name} is {image.width} x {image.height}, but its image is {expected_width} x "
            t"{expected_height}.",
        )
    mask = np.asarray(image.convert("RGB") if image.mode == "LA" else image).astype(np.uint8)
    # Polygonizing a noisy mask would create a polygon for every other pixel.
    bands = np.atleast_3d(mask)
    if sum(np.diff(bands, axis=axis).any(axis=2).sum() for axis in (0, 1)) > MAX_EDGE_PX:
        raise LimitError(
            "mask_too_many_edges", t"{name} has more than {MAX_EDGE_PX:,} pixels of edges. Cut it into tiles."
        )
    return mask


def extract_mask_only_objects(
    regions: Mapping[str, Region],
    instances: NDArray[np.int64] | None,
    boxed_objects: Sequence[VocObject],
    name: RelativePath,
) -> Iterator[VocObject]:
    """Yield the objects that occur only in a mask, which is how CVAT exports polygons."""
    for label, region in regions.items():
        covered = np.zeros_like(region)
        for voc_object in boxed_objects:
            if voc_object.label == label:
                covered[get_enclosing_window(np.array(voc_object.box)).slices] = True
        if instances is None:
            instance_ids = cv2.connectedComponents(region.astype(np.uint8))[1]
        else:
            instance_ids = np.zeros(region.shape, np.int32)
            instance_ids[region] = np.unique(instances[region], return_inverse=True)[1] + 1
        if instance_ids.max() > MAX_REGIONS:
            raise LimitError(
                "mask_too_many_regions", t"{name} has more than {MAX_REGIONS:,} separate regions."
            )
        for instance_id, (rows, columns) in enumerate(ndimage.find_objects(instance_ids), 1):
            instance_mask = instance_ids[rows, columns] == instance_id
            if covered[rows, columns][instance_mask].mean() < 0.5:
                window = Window(columns.start, rows.start, columns.stop, rows.stop)
                yield VocObject(
                    label,
                    (window.x0, window.y0, window.x1, window.y1),
                    outline=_polygonize_region(instance_mask, window),
                )


def assign_outlines(objects: Sequence[VocObject], mask: Pixels) -> list[VocObject]:
    """Assign the diseased pixels of `mask` to `objects`, by nearest center where boxes overlap."""
    size = mask.shape[1], mask.shape[0]
    crowns = {index: voc_object for index, voc_object in enumerate(objects) if voc_object.label == DISEASED}
    outlined_mask = rasterize_objects(
        [voc_object for voc_object in crowns.values() if voc_object.outline is not None], size
    )
    unassigned_mask = (mask == MASK_DISEASED) & (outlined_mask != MASK_DISEASED)
    windows = {
        index: get_enclosing_window(np.array(voc_object.box))
        for index, voc_object in crowns.items()
        if voc_object.outline is None
    }
    object_indices, min_distances = np.full(mask.shape, -1, np.int32), np.full(mask.shape, np.inf, np.float32)
    for index, window in windows.items():
        slices = window.slices
        rows, columns = (np.linspace(-0.5, 0.5, side) for side in (window.height, window.width))
        # An export marks the box of a crown without an outline as void, so diseased pixels in it belong to a
        # neighbor.
        distances = np.hypot(rows[:, None], columns) + (
            mask[slices].all() and (mask[slices] == MASK_VOID).any()
        )
        is_nearer = unassigned_mask[slices] & (distances < min_distances[slices])
        object_indices[slices][is_nearer], min_distances[slices][is_nearer] = index, distances[is_nearer]
    outlines = {
        index: _polygonize_region(object_indices[window.slices] == index, window)
        for index, window in windows.items()
    }
    return [
        replace(voc_object, outline=outlines.get(index, voc_object.outline))
        for index, voc_object in enumerate(objects)
    ]


def rasterize_objects(objects: Sequence[VocObject], size: tuple[int, int]) -> Pixels:
    """Rasterize the diseased `objects` into a mask. The box of an object without an outline is void."""
    mask = np.zeros(size[::-1], np.uint8)
    crowns = [voc_object for voc_object in objects if voc_object.label == DISEASED]
    for voc_object in sorted(crowns, key=lambda voc_object: voc_object.outline is not None):
        if voc_object.outline is None:
            mask[get_enclosing_window(np.array(voc_object.box)).slices] = MASK_VOID
        else:
            slices = get_enclosing_window(np.array(voc_object.outline.bounds)).slices
            rows, columns = np.ogrid[slices]
            mask[slices][shapely.intersects_xy(voc_object.outline, columns + 0.5, rows + 0.5)] = MASK_DISEASED
    return mask


def _polygonize_region(region: Region, window: Window) -> Outline | None:
    """Polygonize `region` along pixel edges, including holes."""
    if not region.any():
        return None
    transform = Affine.translation(window.x0, window.y0)
    parts = [
        shapely.geometry.shape(part)
        for part, _ in features.shapes(region.view(np.uint8), region, 4, transform)
    ]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)

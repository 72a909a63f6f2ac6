"""YOLO's text format and class name files. Coordinates are fractions of the image's width and height."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
import yaml

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message
from wiltwatch_models.datasets.files import FileCollection, RelativePath
from wiltwatch_models.datasets.voc import VocObject, build_outline

YAML_SUFFIXES = (".yaml", ".yml")
_MAX_YAML_BYTES = 200_000
# Converters let a box exceed the image slightly. Values further out of range are in other units.
_COORDINATE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Config:
    """A parsed data.yaml. `split_paths` has each split's directories or list files, by the file's key."""

    file: RelativePath
    names: dict[int, str]
    split_paths: dict[str, list[str]]


def is_class_list(name: RelativePath) -> bool:
    return name.name.lower() == "classes.txt" or name.suffix.lower() in (".names", ".labels")


def read_class_list(files: FileCollection, name: RelativePath) -> dict[int, str]:
    lines = files.read_lines(name)
    class_names = [line for line in lines if line]
    if lines[: len(class_names)] != class_names:
        line_number = lines.index("") + 1
        raise ModelError(
            "yolo_empty_class_line",
            t"Line {line_number} of {name} is empty, so the classes after it could have either of two "
            t"numbers. Remove the line, or give it a name.",
        )
    return dict(enumerate(class_names))


def read_config(files: FileCollection, name: RelativePath) -> Config | None:
    """Parse a data.yaml, or return None for an unrelated YAML file."""
    try:
        # BaseLoader builds only strings, lists and mappings, so a class named `no` stays a string.
        document = yaml.load(files.read_text(name, _MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise ModelError("yolo_invalid_yaml", t"{name} is not readable YAML: {cause}") from error
    if not isinstance(document, dict) or "names" not in document:
        return None
    if "kpt_shape" in document:
        raise ModelError("yolo_key_points", t"{name} describes key points. Export boxes or polygons.")
    names = document["names"]
    if isinstance(names, list):
        names = {str(class_index): class_name for class_index, class_name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        _parse_class_index(class_index) is not None and isinstance(class_name, str) and class_name
        for class_index, class_name in names.items()
    ):
        raise ModelError(
            "yolo_names_invalid",
            t"In {name}, names must be a list of class names, or a name for each number.",
        )
    split_paths = {
        key: [path for path in (value if isinstance(value, list) else [value]) if isinstance(path, str)]
        for key, value in document.items()
    }
    return Config(
        name, {int(float(class_index)): class_name for class_index, class_name in names.items()}, split_paths
    )


def parse_labels(text: str, name: str, classes: dict[int, str] | None) -> list[VocObject]:
    """Parse a YOLO label file. If `classes` is None, each class is named by its index."""
    return [
        _parse_line(fields, Message("location_line", t"{name}, line {line_number}"), classes)
        for line_number, line in enumerate(text.splitlines(), 1)
        if (fields := line.partition("#")[0].split())
    ]


def scale_to_pixels(voc_object: VocObject, size: tuple[int, int]) -> VocObject:
    def scale_coordinates(fractions: Floats) -> Floats:
        # Files hold a few decimals, so pixel 100 comes back as 99.9997, which an export would make 99.
        pixels = fractions * size
        tolerance_px = np.multiply(size, 1e-4).clip(max=0.25)
        rounding_error_px = np.abs(pixels - pixels.round())
        is_near_integer = rounding_error_px < tolerance_px
        return np.where(is_near_integer, pixels.round(), pixels)

    x0, y0, x1, y1 = scale_coordinates(np.reshape(voc_object.box, (2, 2))).ravel().tolist()
    return replace(
        voc_object,
        box=(x0, y0, x1, y1),
        outline=voc_object.outline and shapely.transform(voc_object.outline, scale_coordinates),
    )


def _parse_line(fields: list[str], location: str, classes: dict[int, str] | None) -> VocObject:
    if len(fields) < 5 or len(fields) % 2 == 0:
        value_count = len(fields)
        raise ModelError(
            "yolo_value_count",
            t"{location} has {value_count} values. It needs a class number and then either x, y, width and "
            t"height, or a polygon's points, with spaces between and no confidence at the end.",
        )
    if (class_index := _parse_class_index(fields[0])) is None:
        text = fields[0][:40]
        raise ModelError("yolo_no_class", t"{location} must start with a class number, not {text!r}.")
    if classes is not None and class_index not in classes:
        raise ModelError(
            "yolo_unknown_class",
            t"{location} has class {class_index}, which the list of class names does not have.",
        )
    label = str(class_index) if classes is None else classes[class_index]
    fractions = [_parse_fraction(field, location) for field in fields[1:]]
    if len(fractions) > 4:
        outline = build_outline(fractions, location)
        return VocObject(label, outline.bounds, outline=outline)
    x, y, width, height = fractions
    return VocObject(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _parse_class_index(text: str) -> int | None:
    """Parse a class index, or return None. Accepts floats, since NumPy writes class 1 as 1.000000e+00."""
    try:
        value = float(text)
    except ValueError:
        return None
    return int(value) if value.is_integer() and 0 <= value < 1e9 else None


def _parse_fraction(text: str, location: str) -> float:
    try:
        if -_COORDINATE_TOLERANCE <= (value := float(text)) <= 1 + _COORDINATE_TOLERANCE:
            return value
    except ValueError:
        pass
    raise ModelError(
        "yolo_not_a_fraction",
        t"{location}: {text[:40]!r} must be a fraction of the image from 0 to 1, such as 0.25.",
    )

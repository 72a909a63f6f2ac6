"""The Pascal VOC annotation format, and the manifest that records where exported tiles came from.

VOC boxes are 1-based and inclusive. Everywhere else they are 0-based and half-open.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import shapely
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from pydantic import BaseModel, Field
from shapely import affinity

from wiltwatch_models.core.detection import STAGES, Box, Outline, Stage
from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.messages import Message

MANIFEST_NAME = "manifest.json"
MASK_DISEASED = 1
MASK_VOID = 255
MAX_POLYGON_POINTS = 5000
_STAGES_BY_NAME: dict[str, Stage] = {stage: stage for stage in STAGES} | {
    "early": "yellowing",
    "gray": "grey",
}
_FLAG_VALUES = dict.fromkeys(("1", "1.0", "true", "yes", "y"), True) | dict.fromkeys(
    ("", "0", "0.0", "false", "no", "n", "unspecified"), False
)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class VocObject:
    label: str
    box: Box
    difficult: bool = False
    outline: Outline | None = None
    stage: Stage | None = None


@dataclass(frozen=True)
class Annotation:
    width: int
    height: int
    objects: list[VocObject]


class TileOrigin(BaseModel):
    source: str
    # None if the resolution is unknown.
    gsd_m: float | None = Field(gt=0, allow_inf_nan=False)
    window: tuple[int, int, int, int]
    # Whether a person marked every diseased tree in it.
    checked: bool = False


class Manifest(BaseModel):
    tiles: dict[str, TileOrigin]


def serialize_annotation(annotation: Annotation, filename: str) -> bytes:
    """Return `annotation` as VOC devkit XML. Boxes are rounded outwards to integer pixels."""
    root = Element("annotation")
    _add_child_elements(root, filename=filename)
    _add_child_elements(SubElement(root, "size"), width=annotation.width, height=annotation.height, depth=3)
    for voc_object in annotation.objects:
        x0, y0, x1, y1 = voc_object.box
        x0, y0 = max(math.floor(x0), 0), max(math.floor(y0), 0)
        x1, y1 = min(math.ceil(x1), annotation.width), min(math.ceil(y1), annotation.height)
        is_truncated = x0 == 0 or y0 == 0 or x1 == annotation.width or y1 == annotation.height
        element = SubElement(root, "object")
        _add_child_elements(
            element,
            name=voc_object.label,
            pose="Unspecified",
            truncated=int(is_truncated),
            difficult=int(voc_object.difficult),
        )
        if voc_object.stage:
            _add_child_elements(element, stage=voc_object.stage)
        _add_child_elements(SubElement(element, "bndbox"), xmin=x0 + 1, ymin=y0 + 1, xmax=x1, ymax=y1)
    indent(root)
    return bytes(tostring(root, encoding="utf-8"))


def _add_child_elements(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)


def parse_annotation(xml: str, name: str) -> tuple[Annotation, str]:
    """Parse the XML of the file `name`, and return the annotation and its <filename>.

    A missing size is 0. Files from tools that write 0-based boxes are also read as 1-based, so that
    coordinates are stable across round trips between those tools and Wiltwatch.
    """
    try:
        root = fromstring(xml.strip())
    except DefusedXmlException as error:
        raise ModelError(
            "voc_entities", t"{name} declares XML entities, which are not allowed in annotations."
        ) from error
    except ParseError as error:
        raise ModelError(
            "voc_invalid_xml", t"{name} is not readable XML ({error}). Save it again from its tool."
        ) from error
    # Tools differ in the case of tags, and some add a namespace.
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise ModelError(
            "voc_wrong_root",
            t"{name} is not a VOC annotation: it starts with <{root.tag[:80]}>, not <annotation>. Export "
            t"the labels as Pascal VOC or YOLO.",
        )
    width, height = (
        round(_parse_number(root, path, name)) if root.findtext(path, "").strip() else 0
        for path in ("size/width", "size/height")
    )
    objects = [
        _parse_object(element, Message("location_object", t"{name}, object {object_number}"))
        for object_number, element in enumerate(root.iter("object"), 1)
        if element.findtext("deleted", "").strip() != "1"
    ]
    # A <part>, such as a person's head, is not an object of its own.
    owned_boxes = {owner.find("bndbox") for owner in root.iter() if owner.tag in ("object", "part")}
    if not owned_boxes.issuperset(root.iter("bndbox")):
        raise ModelError(
            "voc_stray_box",
            t"{name} has a <bndbox> with no <object> of its own. Export the labels as Pascal VOC.",
        )
    return Annotation(width, height, objects), root.findtext("filename", "").strip()


def build_outline(points: Sequence[float], location: str) -> Outline:
    """Return the valid polygon with the vertices `points`, given as x1, y1, x2, y2 and so on."""
    if len(points) > 2 * MAX_POLYGON_POINTS:
        raise LimitError(
            "polygon_too_many_points", t"{location}: a polygon may have {MAX_POLYGON_POINTS:,} points."
        )
    if len(points) >= 6:
        ring = shapely.Polygon(zip(points[::2], points[1::2], strict=True))
        # A hand-drawn ring often self-intersects where it closes.
        if (outline := shapely.make_valid(ring, method="structure", keep_collapsed=False)).area:
            return outline
    raise ModelError(
        "polygon_empty", t"{location}: the polygon encloses nothing. Draw it again, or remove it."
    )


def _parse_object(element: Element, location: str) -> VocObject:
    if not (label := element.findtext("name", "").strip()):
        raise ModelError("voc_no_name", t"{location} has no <name>.")
    # CVAT writes what the format lacks as <attributes>. They are read like child elements.
    for attribute in element.findall("attributes/attribute"):
        tag = attribute.findtext("name", "").strip().lower()
        if tag in ("difficult", "rotation", "stage"):
            SubElement(element, tag).text = attribute.findtext("value", "")
    outline = _parse_polygon(element.find("polygon"), location)
    return VocObject(
        label=label,
        box=outline.bounds if outline and element.find("bndbox") is None else _parse_box(element, location),
        difficult=any(_parse_flag(flag, location) for flag in element.findall("difficult")),
        outline=outline,
        stage=_parse_stage(element.findtext("stage", "").strip(), location),
    )


def _parse_box(element: Element, location: str) -> Box:
    """Return the object's box or, if that is rotated, the upright box around it."""
    if element.find("bndbox") is None and (rotated_box := element.find("robndbox")) is not None:
        # roLabelImg: centre, size, and angle in radians.
        x, y, width, height, angle = (
            _parse_number(rotated_box, tag, location) for tag in ("cx", "cy", "w", "h", "angle")
        )
        return _rotate_box(
            (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)
        )
    xmin, ymin, xmax, ymax = (_parse_number(element, f"bndbox/{corner}", location) for corner in _CORNERS)
    if xmax < xmin or ymax < ymin:
        raise ModelError(
            "voc_box_reversed",
            t"{location}: the box ends before it starts ({xmin:g}, {ymin:g}, {xmax:g}, {ymax:g}).",
        )
    angles = {
        path: _parse_number(element, path, location)
        for path in ("rotation", "bndbox/rotation", "angle", "bndbox/angle")
        if element.findtext(path, "").strip()
    }
    if angles.get("angle") or angles.get("bndbox/angle"):
        raise ModelError(
            "voc_angle_ambiguous",
            t"{location}: <angle> may be in degrees or in radians. Give it as <rotation>, in degrees.",
        )
    if rotation_deg := angles.get("rotation") or angles.get("bndbox/rotation"):
        return _rotate_box((xmin - 1, ymin - 1, xmax, ymax), rotation_deg)
    return max(xmin - 1, 0), max(ymin - 1, 0), xmax, ymax


def _rotate_box(box: Box, angle_deg: float) -> Box:
    """Return the bounds of `box` after a rotation by `angle_deg` about its centre."""
    x0, y0, x1, y1 = (round(bound, 3) for bound in affinity.rotate(shapely.box(*box), angle_deg).bounds)
    return x0, y0, x1, y1


def _parse_flag(element: Element, location: str) -> bool:
    text = (element.text or "").strip()
    if (value := _FLAG_VALUES.get(text.lower())) is None:
        raise ModelError(
            "voc_flag_invalid", t"{location}: <{element.tag}> must be 0 or 1, not {text[:40]!r}."
        )
    return value


def _parse_stage(name: str, location: str) -> Stage | None:
    if name and name.lower() not in _STAGES_BY_NAME:
        raise ModelError(
            "voc_stage_invalid", t"{location}: <stage> must be yellowing, red or grey, not {name[:40]!r}."
        )
    return _STAGES_BY_NAME.get(name.lower())


def _parse_polygon(polygon: Element | None, location: str) -> Outline | None:
    """Parse Roboflow's <x1>, <y1>, <x2> and so on, or LabelMe's <pt> elements. Both are read as 1-based."""
    if polygon is None or len(polygon) == 0:
        return None
    if points := polygon.findall("pt")[: MAX_POLYGON_POINTS + 1]:
        return build_outline(
            [_parse_number(point, axis, location) - 1 for point in points for axis in "xy"], location
        )
    # Parsing one point beyond the limit is enough to reject the polygon.
    numbers = range(1, min((len(polygon) + 1) // 2, MAX_POLYGON_POINTS + 1) + 1)
    return build_outline(
        [_parse_number(polygon, f"{axis}{n}", location) - 1 for n in numbers for axis in "xy"], location
    )


def _parse_number(element: Element, path: str, location: str) -> float:
    text = element.findtext(path, "").strip()
    try:
        if abs(value := float(text)) < 1e9:
            return value
    except ValueError:
        pass
    tag = path.rpartition("/")[2]
    raise ModelError(
        "voc_not_a_number", t"{location}: <{tag}> must be a number such as 174 or 174.5, not {text[:40]!r}."
    )

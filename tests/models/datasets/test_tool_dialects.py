"""The ways in which labelling tools depart from the VOC devkit: tags, rotations, masks and EXIF."""

import io

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.label_datasets import encode_png, make_test_png, make_voc_xml, make_yolo_line, write_files
from tests.synthetic_images import make_test_image, write_oriented_jpeg
from wiltwatch.cli import cli
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.datasets.voc import VocObject, parse_annotation

BOX, OTHER_BOX = (200, 180, 300, 220), (20, 30, 50, 70)
XML = make_voc_xml(("diseased", BOX))
PLAIN, DIFFICULT = VocObject("diseased", BOX), VocObject("diseased", BOX, difficult=True)


def add_to_object(xml):
    return XML.replace("</object>", f"{xml}</object>")


def make_attribute(name, value):
    return f"<attributes><attribute><name>{name}</name><value>{value}</value></attribute></attributes>"


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (XML.replace("object>", "Object>"), [PLAIN]),
        (XML.upper().replace("DISEASED", "diseased"), [PLAIN]),
        (XML.replace("<annotation>", '<annotation xmlns="urn:voc">'), [PLAIN]),
        (XML.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"), [PLAIN]),
        (add_to_object("<Difficult>1</Difficult>"), [DIFFICULT]),
        (add_to_object("<difficult> Yes </difficult>"), [DIFFICULT]),
        (add_to_object("<difficult>0</difficult>" + make_attribute("Difficult", "True")), [DIFFICULT]),
        (add_to_object("<difficult>Unspecified</difficult>" + make_attribute("rotation", "0.0")), [PLAIN]),
        (add_to_object("<deleted>1</deleted>"), []),
        (add_to_object(make_attribute("rotation", "90.0")), [VocObject("diseased", (230, 150, 270, 250))]),
        # 100 x 40 px, at the angle whose cosine is 0.8 and sine 0.6: 104 x 92 px.
        (add_to_object("<rotation>-36.8699</rotation>"), [VocObject("diseased", (198, 154, 302, 246))]),
        (
            "<annotation><object><name>diseased</name><robndbox><cx>250</cx><cy>200</cy><w>100</w><h>40</h>"
            "<angle>1.5707963</angle></robndbox></object></annotation>",
            [VocObject("diseased", (230, 150, 270, 250))],
        ),
    ],
)
def test_parse_annotation_reads_dialect(xml, expected):
    assert parse_annotation(xml, "a.xml")[0].objects == expected


def test_parse_annotation_takes_box_from_polygon_points():
    points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(11, 21), (31, 21), (31, 61)])
    xml = f"<annotation><object><name>a</name><polygon>{points}</polygon></object></annotation>"
    [voc_object] = parse_annotation(xml, "a.xml")[0].objects
    assert (voc_object.box, voc_object.outline.area) == ((10, 20, 30, 60), 400)


@pytest.mark.parametrize(
    ("xml", "expected_code"),
    [
        (XML.replace("object>", "item>"), "voc_stray_box"),
        (add_to_object("<bndbox/>"), "voc_stray_box"),
        (add_to_object("<difficult>maybe</difficult>"), "voc_flag_invalid"),
        (add_to_object("<angle>1.2</angle>"), "voc_angle_ambiguous"),
    ],
)
def test_parse_annotation_rejects_content_that_it_would_drop(xml, expected_code):
    with pytest.raises(ModelError) as caught:
        parse_annotation(xml, "a.xml")
    assert caught.value.code == expected_code


def make_mask(value, palette=False):
    mask = np.zeros((400, 600, *np.shape(value)), np.uint8)
    for x0, y0, x1, y1 in (BOX, OTHER_BOX):
        mask[y0:y1, x0:x1] = value
    image, buffer = Image.fromarray(mask), io.BytesIO()
    if palette:
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(buffer, "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "files",
    [
        {
            "labelmap.txt": "background:0,0,0::\ndead:250,50,83::",
            "SegmentationClass/a.png": make_mask((250, 50, 83)),
        },
        {"labelmap.txt": "background:0,0,0::\ndead:255,255,255::", "segmentationclass/A.PNG": make_mask(255)},
        {"class_names.txt": "_background_\ncar\ndead", "SegmentationClass/a.png": make_mask(2, palette=True)},
        {
            "class_names.txt": "_background_\ncar\ndead",
            "SegmentationClass/a.npy": b"",
            "SegmentationClassPNG/a.png": make_mask((0, 128, 0)),
            "SegmentationClassVisualization/a.jpg": b"",
        },
        {"SegmentationClass/a.png": make_mask(1)},
    ],
    ids=["cvat", "cvat grey", "labelme", "labelme 4", "no class list"],
)
def test_dataset_reads_crowns_from_masks_without_xml(tmp_path, files):
    files = files | {"JPEGImages/a.png": make_test_png(), "ImageSets/Segmentation/val.txt": "a"}
    dataset = Dataset(write_files(tmp_path, files), classes={"dead": "diseased", "car": "ignore"})
    dataset.require_labels()
    [example] = map(dataset.read_example, dataset.list_names("val"))
    assert sorted((crown.box, crown.outline.area) for crown in example.objects) == [
        (OTHER_BOX, 1200),
        (BOX, 4000),
    ]


@pytest.mark.parametrize(
    ("value", "cause"), [(7, "value 7,"), (255, "value 255,"), ((1, 2, 3), "value 1,2,3,")]
)
def test_dataset_rejects_mask_value_without_class(tmp_path, value, cause):
    files = {"JPEGImages/a.png": make_test_png(), "SegmentationClass/a.png": make_mask(value)}
    with pytest.raises(ModelError, match=cause):
        Dataset(write_files(tmp_path, files)).read_example("a")


def find_red_box(pixels):
    rows, columns = np.nonzero(pixels[..., 0].astype(int) > pixels[..., 1].astype(int) + 30)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@pytest.mark.parametrize("exif_orientation", range(2, 9))
def test_dataset_converts_labels_drawn_on_stored_pixels(tmp_path, exif_orientation):
    box = (96, 64, 160, 96)
    path = write_oriented_jpeg(tmp_path / "a.jpg", make_test_image(320, 240, [box]), exif_orientation)
    stored_pixels = np.asarray(Image.open(path))
    stored_box, stored_size = find_red_box(stored_pixels), stored_pixels.shape[1::-1]
    stored_mask = np.zeros(stored_pixels.shape[:2])
    stored_mask[stored_box[1] : stored_box[3], stored_box[0] : stored_box[2]] = 1

    def read_example(files, orientation):
        directory = write_files(
            tmp_path / str(len(list(tmp_path.iterdir()))), files | {"a.jpg": path.read_bytes()}
        )
        return Dataset(directory, classes={"0": "diseased"}, orientation=orientation).read_example("a")

    yolo_files = {"a.txt": make_yolo_line(0, stored_box, stored_size)}
    assert read_example(yolo_files, "stored").objects[0].box == pytest.approx(box, abs=2)
    assert read_example({"a.txt": make_yolo_line(0, box, (320, 240))}, "upright").objects[0].box == box
    assert read_example({"a.txt": ""}, None).objects == []
    with pytest.raises(ModelError, match="two ways"):
        read_example(yolo_files, None)

    # A quarter turn changes the size, which settles the orientation whatever the option says.
    orientation = "upright" if exif_orientation > 4 else "stored"
    voc_files = {"a.xml": make_voc_xml(("diseased", stored_box), size=stored_size)}
    assert read_example(voc_files, orientation).objects[0].box == pytest.approx(box, abs=2)
    example = read_example({"SegmentationClass/a.png": encode_png(stored_mask)}, orientation)
    assert find_red_box(example.mask[..., None] * np.array([99, 0])) == pytest.approx(box, abs=2)
    assert example.objects[0].outline.bounds == pytest.approx(box, abs=2)


def test_train_command_rejects_set_without_any_label(tmp_path):
    write_files(tmp_path, {"a.png": make_test_png(), "a.txt": ""})
    result = CliRunner().invoke(cli, ["train", str(tmp_path), "--output", str(tmp_path / "model")])
    assert result.exception.code == "labels_all_empty"

"""Each annotation tool's layout, read from a directory and from a zip, and each validation error."""

import json
import zipfile

import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

from tests.label_datasets import (
    IMAGE_SIZE,
    encode_png,
    make_test_png,
    make_voc_xml,
    make_yolo_line,
    make_zip,
    write_files,
)
from wiltwatch.cli import cli
from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.untrusted_zip import decode_member_name
from wiltwatch_models.datasets.classes import parse_classes
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.datasets.masks import assign_outlines, rasterize_objects
from wiltwatch_models.datasets.voc import VocObject

BOX, OTHER_BOX = (100, 80, 149, 131), (301, 7, 340, 50)
IMAGE = make_test_png([BOX])
CLASSES = {"枯死 pine": "diseased", "car": "ignore", "roof": "lookalike"}
XML = make_voc_xml(("枯死 pine", BOX), ("car", OTHER_BOX))
TXT = make_yolo_line(1, BOX) + make_yolo_line(0, OTHER_BOX)
NAMES = "car\n枯死 pine\n"
YAML = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['car', '枯死 pine']\n"


def make_labeled_image_files(stem, label=XML, label_stem=None):
    suffix = "xml" if label.startswith("<") else "txt"
    return {f"{stem}.png": IMAGE, f"{label_stem or stem}.{suffix}": label}


LAYOUTS = {
    "labelImg": (
        make_labeled_image_files("a") | {"unseen.png": IMAGE, "._a.xml": b"\0", "notes.txt": "3 flights"},
        ["a"],
        [],
    ),
    "labelImg, saved apart and renamed": (
        {
            "航片/a.PNG": IMAGE,
            "标注/1.xml": make_voc_xml(("枯死 pine", BOX), filename="D:\\航片\\a.PNG", size=(0, 0)),
        },
        ["1"],
        [],
    ),
    "labelImg, YOLO on Chinese Windows": (
        make_labeled_image_files("a", TXT) | {"classes.txt": NAMES.encode("gbk")},
        ["a"],
        [],
    ),
    "CVAT": (
        make_labeled_image_files("JPEGImages/day 1/a", XML, "Annotations/day 1/a")
        | {"ImageSets/Main/default.txt": "day 1/a\n"},
        ["a"],
        [],
    ),
    "CVAT project": (
        make_labeled_image_files("JPEGImages/a", XML, "Annotations/a")
        | make_labeled_image_files("JPEGImages/b", XML, "Annotations/b")
        | {"ImageSets/Main/Train.txt": "a", "ImageSets/Main/Validation.txt": "b"},
        ["a"],
        ["b"],
    ),
    "CVAT, YOLO": (
        make_labeled_image_files("obj_train_data/a", TXT)
        | {"obj.names": NAMES, "train.txt": "data/obj_train_data/a.png\n"},
        ["a"],
        [],
    ),
    "Roboflow": (
        make_labeled_image_files("train/a_jpg.rf.1")
        | make_labeled_image_files("valid/b_jpg.rf.2")
        | {"README.roboflow.txt": "2 images were exported"},
        ["a_jpg.rf.1"],
        ["b_jpg.rf.2"],
    ),
    "Roboflow, YOLO": (
        make_labeled_image_files("x/train/images/a", TXT, "x/train/labels/a")
        | make_labeled_image_files("x/valid/images/b", TXT, "x/valid/labels/b")
        | {"x/data.yaml": YAML},
        ["a"],
        ["b"],
    ),
    "Ultralytics, with one name in two splits": (
        make_labeled_image_files("images/may/a", TXT, "labels/may/a")
        | make_labeled_image_files("images/june/a", TXT, "labels/june/a")
        | {"pines.yml": "train: D:\\images\\may\nval: [images/june]\nnames:\n  0: car\n  1: 枯死 pine\n"},
        ["labels/may/a.txt"],
        ["labels/june/a.txt"],
    ),
}


@pytest.fixture(params=["folder", "zip"])
def dataset_factory(request, tmp_path):
    def make_dataset(files, classes=CLASSES):
        files_to_write = files if request.param == "folder" else {"labels.zip": make_zip(files)}
        write_files(tmp_path, files_to_write)
        return Dataset(tmp_path / ("" if request.param == "folder" else "labels.zip"), classes=classes)

    return make_dataset


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dataset_reads_boxes_and_splits_of_each_layout(dataset_factory, layout):
    files, train, val = LAYOUTS[layout]
    data = dataset_factory(files)
    assert [data.list_names(split) for split in ("train", "val", "test")] == [train, val, []]
    for name in train + val:
        assert data.read_example(name).objects == [VocObject("diseased", BOX)]


def test_dataset_unmapped_class_error_lists_all_classes(dataset_factory):
    with pytest.raises(
        ModelError, match=r"classes 'car', 'roof', '枯死 pine'.* given for 'roof', '枯死 pine'"
    ):
        dataset_factory(
            make_labeled_image_files("a") | make_labeled_image_files("b", make_voc_xml(("roof", BOX))),
            {"car": "ignore"},
        )


def test_parse_classes_accepts_equals_sign_and_rejects_invalid_mapping():
    assert parse_classes(["a=b = diseased"]) == {"a=b": "diseased"}
    for invalid_options in (["dead"], ["dead=sick"], ["dead=diseased", "dead=ignore"]):
        with pytest.raises(ModelError, match="--class"):
            parse_classes(invalid_options)


def test_dataset_uses_class_order_per_directory(dataset_factory):
    data = dataset_factory(
        make_labeled_image_files("li/a", TXT)
        | make_labeled_image_files("wu/b", TXT)
        | {"li/classes.txt": NAMES, "wu/classes.txt": "枯死 pine\ncar"}
    )
    assert [data.read_example(name).objects[0].box for name in "ab"] == [BOX, OTHER_BOX]


def test_dataset_prefers_voc_to_yolo_only_for_same_image(dataset_factory):
    data = dataset_factory(
        make_labeled_image_files("li/a")
        | make_labeled_image_files("li/a", make_yolo_line(1, OTHER_BOX))
        | make_labeled_image_files("wu/a", TXT)
        | {"classes.txt": NAMES}
    )
    assert [data.read_example(name).objects[0].box for name in data.list_names("train")] == [BOX, BOX]


@pytest.mark.parametrize(
    ("values", "cause"), [((1, 2), "name the classes in a labelmap"), ((0, 1), "of edges")]
)
def test_read_example_rejects_unmapped_or_noisy_mask(tmp_path, values, cause):
    mask = np.random.default_rng(0).choice(values, (1200, 1200) if cause == "of edges" else (9, 9))
    files = {"JPEGImages/a.png": encode_png(mask), "SegmentationClass/a.png": encode_png(mask)}
    with pytest.raises(ModelError, match=cause):
        Dataset(write_files(tmp_path, files | {"Annotations/a.xml": make_voc_xml(size=(0, 0))})).read_example(
            "a"
        )


def test_read_example_distinguishes_white_crowns_from_void(tmp_path):
    mask = np.zeros((9, 9))
    mask[2:6, 2:6] = 255
    files = {
        "JPEGImages/a.png": encode_png(mask),
        "Annotations/a.xml": make_voc_xml(("diseased", (2, 2, 6, 6)), size=(9, 9)),
    }
    void_box = Dataset(write_files(tmp_path, files | {"SegmentationClass/a.png": encode_png(mask)}))
    assert (void_box.read_example("a").mask == mask).all()
    mask[2, 2] = 0
    with pytest.raises(ModelError, match="1 for diseased and 255 for void"):
        Dataset(write_files(tmp_path, {"SegmentationClass/a.png": encode_png(mask)})).read_example("a")


def test_dataset_treats_unlabeled_yolo_image_as_background_in_labeled_directory(dataset_factory):
    files = {"train/images/b.png": IMAGE, "test/images/c.png": IMAGE, "data.yaml": YAML}
    data = dataset_factory(make_labeled_image_files("train/images/a", TXT, "train/labels/a") | files)
    assert (data.list_names("train"), data.list_names("test"), data.read_example("b").objects) == (
        ["a", "b"],
        [],
        [],
    )


@pytest.mark.parametrize(
    "label",
    [
        "1 0.1 0.1 0.2 0.1 0.2 0.15 0.15 0.15 0.15 0.2 0.1 0.2\n" + make_yolo_line(1, OTHER_BOX),
        make_voc_xml(
            (
                "枯死 pine",
                (60, 40, 120, 80),
                "<polygon><x1>61</x1><y1>41</y1><x2>121</x2><y2>41</y2><x3>121</x3><y3>61</y3><x4>91</x4>"
                "<y4>61</y4><x5>91</x5><y5>81</y5><x6>61</x6><y6>81</y6></polygon>",
            ),
            ("枯死 pine", OTHER_BOX),
        ),
    ],
    ids=["yolo", "roboflow voc"],
)
def test_read_example_rasterizes_polygon_and_marks_box_void(dataset_factory, label):
    expected = np.zeros(IMAGE_SIZE[::-1], np.uint8)
    expected[40:60, 60:120] = expected[60:80, 60:90] = 1
    expected[7:50, 301:340] = 255
    example = dataset_factory(make_labeled_image_files("a", label) | {"classes.txt": NAMES}).read_example("a")
    assert [voc_object.box for voc_object in example.objects] == [(60, 40, 120, 80), OTHER_BOX]
    assert np.array_equal(example.mask, expected)


def test_read_example_extracts_objects_from_cvat_masks(dataset_factory):
    classes, crowns = np.zeros((2, 400, 600, 3), np.uint8)
    classes[10:30, 10:50], classes[100:120, 100:120] = (250, 50, 83), (0, 0, 9)
    crowns[10:30, 10:30], crowns[10:30, 30:50], crowns[100:120, 100:120] = (128, 0, 0), (0, 128, 0), (9, 9, 0)
    example = dataset_factory(
        make_labeled_image_files("JPEGImages/a", make_voc_xml(), "Annotations/a")
        | {
            "labelmap.txt": "# label:color_rgb\nbackground:0,0,0::\ncar:0,0,9::\n枯死 pine:250,50,83::",
            "SegmentationClass/a.png": encode_png(classes),
            "SegmentationObject/a.png": encode_png(crowns),
        }
    ).read_example("a")
    assert [voc_object.box for voc_object in example.objects] == [(10, 10, 30, 30), (30, 10, 50, 30)]
    assert np.array_equal(example.mask, classes[..., 0] == 250)


@pytest.mark.parametrize("seed", range(5))
def test_assign_outlines_partitions_mask_among_overlapping_boxes(seed):
    objects = [VocObject("diseased", box) for box in [(0, 0, 30, 25), (20, 10, 50, 40), (22, 12, 28, 20)]]
    mask = (np.random.default_rng(seed).random((40, 50)) < 0.6).astype(np.uint8)
    mask[25:, :20] = mask[:10, 30:] = 0
    outlined = assign_outlines(objects, mask)
    assert shapely.is_valid([voc_object.outline for voc_object in outlined]).all()
    assert sum(voc_object.outline.area for voc_object in outlined) == mask.sum()
    assert np.array_equal(rasterize_objects(outlined, (50, 40)), mask)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "1 0.5 0.5 0.1 0.1 0.93"}, "a.txt, line 1 has 6 values"),
        ({"a.txt": "\n1 300 200 40 40"}, "line 2: '300' must be a fraction"),
        ({"a.txt": "1 0,5 0,5 0,1 0,1"}, "'0,5' must be a fraction"),
        ({"a.txt": "1 0.5 0.5 0 0.1"}, "a.txt has a box that is empty"),
        ({"a.txt": "1 0.1 0.1 0.2 0.2 0.1 0.1"}, "encloses nothing"),
        ({"a.txt": "2 0.5 0.5 0.1 0.1"}, "class 2, which the list"),
        ({"classes.txt": "car\n\n枯死 pine"}, "Line 2 of classes.txt is empty"),
        ({"data.yaml": "names: [枯死 pine, car]"}, "name the classes differently"),
        ({"data.yaml": "names: [[a]]"}, "names must be a list"),
        ({"data.yaml": "names: ["}, "not readable YAML"),
        ({"data.yaml": "[" * 5000}, "not readable YAML"),
        ({"a.jpg": IMAGE}, "could describe a.jpg or a.png"),
        ({"b.xml": make_voc_xml(filename="a.png")}, "both describe a.png"),
        ({"b.txt": TXT}, "no JPEG, PNG or TIFF image for b.txt"),
        ({"train.txt": "images/c.jpg"}, "lists 'images/c.jpg'"),
        ({"annotations.xml": "<annotations/>"}, "Export the labels as Pascal VOC or YOLO"),
        ({"a.png": b"GIF89a"}, "a.png is not a JPEG"),
    ],
)
def test_dataset_rejects_invalid_or_ambiguous_files(tmp_path, files, cause):
    write_files(tmp_path, make_labeled_image_files("a", TXT) | {"classes.txt": NAMES} | files)
    with pytest.raises(ModelError, match=cause):
        data = Dataset(tmp_path, classes=CLASSES)
        [data.read_example(name) for name in data.list_names("train")]


def test_dataset_decodes_gbk_zip_member_names(tmp_path):
    (tmp_path / "a.zip").write_bytes(
        make_zip(make_labeled_image_files("####")).replace(b"####", "松林".encode("gbk"))
    )
    assert Dataset(tmp_path / "a.zip", classes=CLASSES).list_names("train") == ["松林"]


def test_decode_member_name_handles_winrar_unicode_field():
    member = zipfile.ZipInfo("松林.jpg".encode("gbk").decode("cp437"))
    member.filename = "松林.jpg"
    assert decode_member_name(member) == "松林.jpg"


@pytest.mark.parametrize(
    ("limit", "value", "files", "cause"),
    [
        (
            "datasets.files.RATIO_EXEMPT_BYTES",
            1000,
            {"zeros.png": bytes(10**7)},
            "more than 100 times its size",
        ),
        ("datasets.files.MAX_FILES", 2, {"c.png": b""}, "more than 2 files"),
        ("core.untrusted_zip._MAX_INDEX_BYTES", 50, {}, "files. Split it"),
        ("datasets.label_set.MAX_OBJECTS", 1, {}, "more than 1 labels"),
        ("datasets.label_set.MAX_CLASSES", 1, {}, "more than 1 classes"),
        (None, None, {"a.xml": XML + " " * 20_000_000}, "over the limit of 20 MB"),
        (None, None, {"b.txt": "0" + " 0.5 0.5" * 5001}, "may have 5,000 points"),
    ],
)
def test_dataset_rejects_zip_exceeding_limit(tmp_path, monkeypatch, limit, value, files, cause):
    if limit:
        monkeypatch.setattr(f"wiltwatch_models.{limit}", value)
    (tmp_path / "a.zip").write_bytes(make_zip(make_labeled_image_files("a") | files))
    with pytest.raises(LimitError, match=cause):
        Dataset(tmp_path / "a.zip", classes=CLASSES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make_zip(make_labeled_image_files("a"))[:-30], "nor a whole zip"),
        (make_zip(make_labeled_image_files("a"), zipfile.ZIP_BZIP2), "unusual compression"),
        (
            make_zip(make_labeled_image_files("a"), zipfile.ZIP_STORED).replace(b"car", b"cat"),
            "a.xml in a.zip cannot be read",
        ),
        (make_zip(make_labeled_image_files("a") | {"../a.xml": XML}), "two files named a.xml"),
    ],
    ids=["cut", "bzip2", "damaged", "twice"],
)
def test_dataset_rejects_invalid_zip(tmp_path, content, cause):
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        Dataset(tmp_path / "a.zip", classes=CLASSES)


def test_evaluate_command_applies_class_mapping(tmp_path):
    write_files(tmp_path, LAYOUTS["Roboflow, YOLO"][0])
    options = ["--split", "valid", "--class", "枯死 pine=diseased", "--class", "car=diseased", "--json"]
    result = CliRunner().invoke(cli, ["evaluate", str(tmp_path), *options], catch_exceptions=False)
    assert json.loads(result.stdout)["crowns"] == 2

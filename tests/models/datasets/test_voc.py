import shutil

import pytest
from defusedxml.ElementTree import fromstring

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.datasets.voc import Annotation, VocObject, parse_annotation, serialize_annotation


def test_serialize_annotation_writes_one_based_boxes_and_round_trips():
    objects = [VocObject("diseased", (0, 10, 20, 50))]
    xml = serialize_annotation(Annotation(100, 50, objects), "松 & <b>.jpg")
    assert [corner.text for corner in fromstring(xml).find("object/bndbox")] == ["1", "11", "20", "50"]
    assert parse_annotation(xml.decode(), "a.xml") == (Annotation(100, 50, objects), "松 & <b>.jpg")


@pytest.mark.parametrize(
    ("tool", "label", "box", "count"),
    [
        ("cvat", "person", (25, 188, 44, 238), 4),
        ("devkit", "dog", (122, 114, 379, 275), 2),
        ("labelimg", "carton", (85, 101, 216, 439), 2),
        ("parts", "cat", (0, 1, 3, 4), 2),
        ("roboflow", "black-knight", (442, 92, 483, 159), 1),
    ],
)
def test_parse_annotation_reads_third_party_files(real_data_directory, tool, label, box, count):
    objects = parse_annotation((real_data_directory / "voc-samples" / f"{tool}.xml").read_text(), tool)[
        0
    ].objects
    assert (objects[0], len(objects)) == (VocObject(label, box), count)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"<annotation>", b'<!DOCTYPE a [<!ENTITY x "y">]><annotation>', "entities"),
        (b"</annotation>", b"", "not readable XML"),
        (b">61<", b">61,5<", "<xmin> must be a number"),
        (b">61<", b">nan<", "<xmin> must be a number"),
        (b">61<", b">161<", "ends before it starts"),
        (b">diseased<", b"><", "has no <name>"),
        (b">200<", b">400<", "was drawn on 400 x 160 pixels, but its image is 200 x 160"),
    ],
)
def test_dataset_rejects_invalid_annotation_with_filename_and_cause(voc_dataset_factory, old, new, cause):
    file = voc_dataset_factory() / "Annotations/a.xml"
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(ModelError, match=rf"a\.xml.*{cause}"):
        Dataset(file.parents[1]).read_example("a")


def test_list_names_reads_split_list_with_bom_and_crlf(voc_dataset_factory):
    root = voc_dataset_factory(["松 1", "b"])
    (root / "ImageSets/Main/train.txt").write_bytes("松 1 \r\n\r\nb\r\n".encode("utf-8-sig"))
    assert Dataset(root).list_names("train") == ["松 1", "b"]


def test_dataset_assigns_nested_zip_without_lists_to_train(voc_dataset_factory, tmp_path):
    voc_dataset_factory(lists=False, root_name="export/VOCdevkit/VOC2007")
    dataset = Dataset(tmp_path / shutil.make_archive(tmp_path / "labels", "zip", tmp_path / "export"))
    assert (dataset.list_names("train"), dataset.list_names("val")) == (["a", "b"], [])
    assert dataset.read_example("a").mask[70, 90] == 1


def test_dataset_rejects_directory_without_labels(tmp_path):
    with pytest.raises(ModelError, match="holds no labels"):
        Dataset(tmp_path)

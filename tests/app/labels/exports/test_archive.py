"""The VOC export, read back with the training data loaders."""

import io
import json
import zipfile
from itertools import combinations

import numpy as np
import pytest
import shapely
from pyproj import Transformer

from wiltwatch_app.db.corrections import CheckedArea
from wiltwatch_app.db.trees import View
from wiltwatch_app.db.verdicts import Verdict
from wiltwatch_models.datasets.dataset import Dataset

CORNER = (284_000, 3_998_000)
TO_LONLAT = Transformer.from_crs(32651, 4326, always_xy=True).transform
SPLITS = ("train", "val", "test")


def make_box_mask(*box):
    return shapely.geometry.mapping(shapely.box(*box))


def make_position_columns(x, y):
    lon, lat = TO_LONLAT(CORNER[0] + x / 10, CORNER[1] - y / 10)
    return {"lon": lon, "lat": lat, "accuracy_m": 3, "crown_area_m2": 12}


@pytest.fixture
def read_voc_export(reviewer_client, tmp_path):
    """A function that returns a survey's VOC export as `wiltwatch train` reads it: examples by split."""

    def download_splits(survey):
        path = tmp_path / "voc.zip"
        path.write_bytes(reviewer_client.get(f"/surveys/{survey.id}/exports/voc").raise_for_status().content)
        dataset = Dataset(path)
        return {split: [dataset.read_example(name) for name in dataset.list_names(split)] for split in SPLITS}

    return download_splits


def get_labels(example):
    return sorted((voc_object.label, voc_object.box) for voc_object in example.objects)


def test_voc_export_is_readable_by_torchvision(row_factory, reviewer_client, make_stored_image, tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    survey = row_factory.create_survey(name='崂山 "北"/<b>')
    row_factory.create_tree(
        make_stored_image(survey, name="航片.png"),
        (100, 120, 150, 160),
        mask=make_box_mask(100, 120, 150, 160),
        status="confirmed",
    )
    response = reviewer_client.get(f"/surveys/{survey.id}/exports/voc")
    assert (
        "filename*=UTF-8''%E5%B4%82%E5%B1%B1%20_%E5%8C%97___b_-voc.zip"
        in response.headers["content-disposition"]
    )
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(tmp_path)

    ((image, target),) = datasets.VOCDetection(tmp_path, year="2007", image_set="train")
    (tree,) = target["annotation"]["object"]
    assert image.size == (600, 500)
    assert (tree["name"], tree["bndbox"]) == (
        "diseased",
        {"xmin": "101", "ymin": "121", "xmax": "150", "ymax": "160"},
    )
    ((_, mask),) = datasets.VOCSegmentation(tmp_path, year="2007", image_set="trainval")
    assert np.asarray(mask).sum() == 50 * 40
    assert len(datasets.VOCDetection(tmp_path, year="2007", image_set="test")) == 0
    manifest = json.loads((tmp_path / "VOCdevkit/VOC2007/manifest.json").read_bytes())
    assert list(manifest["tiles"].values()) == [
        {"source": "航片.png", "gsd_m": 0.1, "window": [0, 0, 600, 500], "checked": False}
    ]


@pytest.mark.both_databases
def test_voc_export_labels_only_decided_trees(row_factory, make_stored_image, read_voc_export):
    survey = row_factory.create_survey()
    image = make_stored_image(survey)
    row_factory.create_tree(image, (10, 10, 60, 60), status="confirmed")
    row_factory.create_tree(image, (100, 10, 150, 60), status="rejected", reason="roof_or_vehicle")
    row_factory.create_tree(image, (200, 10, 250, 60), status="rejected", reason="duplicate")
    row_factory.create_tree(image, (300, 10, 350, 60), status="unsure")
    row_factory.create_tree(image, (400, 10, 450, 60))
    row_factory.insert_row(View(image_id=image.id, x0=500, y0=10, x1=550, y1=60))
    row_factory.create_tree(make_stored_image(survey, shade=100), status="unsure")
    row_factory.create_tree(make_stored_image(survey, shade=101), status="rejected", reason="duplicate")

    splits = read_voc_export(survey)
    (tile,) = splits["train"]
    assert splits["val"] == splits["test"] == []
    assert get_labels(tile) == [("diseased", (10, 10, 60, 60)), ("lookalike", (100, 10, 150, 60))]
    assert tile.pixels[35, 25::100, 0].tolist() == pytest.approx([200, 200, 0, 0, 0, 0], abs=2)
    assert tile.mask[35, 25::100].tolist() == [255, 0, 255, 255, 255, 255]


def test_voc_export_omits_crown_rejected_without_reason_on_confirmed_tree(
    row_factory, make_stored_image, read_voc_export
):
    survey = row_factory.create_survey()
    first, second = (make_stored_image(survey, shade=shade, corner=CORNER) for shade in (100, 200))
    row_factory.create_tree(first, (80, 80, 120, 120), status="confirmed", **make_position_columns(100, 100))
    for image, x, reason in (
        (first, 110, None),
        (second, 105, None),
        (first, 400, None),
        (second, 95, "broadleaf"),
    ):
        box = (x - 20, 80, x + 20, 120)
        row_factory.create_tree(image, box, status="rejected", reason=reason, **make_position_columns(x, 100))

    labels = [label for tile in read_voc_export(survey)["train"] for label in get_labels(tile)]

    assert sorted(labels) == [
        ("diseased", (80, 80, 120, 120)),
        ("lookalike", (75, 80, 115, 120)),
        ("lookalike", (380, 80, 420, 120)),
    ]


def test_voc_export_extracts_tile_from_reviewed_image(row_factory, make_stored_image, read_voc_export):
    survey = row_factory.create_survey()
    best_image, reviewed_image = make_stored_image(survey, shade=100), make_stored_image(survey, shade=200)
    tree = row_factory.create_tree(best_image, status="confirmed", verdict_id="v")
    row_factory.create_view(tree, reviewed_image, (300, 300, 340, 340))
    row_factory.insert_row(
        Verdict(
            client_id="v",
            tree_id=tree.id,
            image_id=reviewed_image.id,
            account_id=row_factory.create_account().id,
            decision="confirmed",
        )
    )
    (tile,) = read_voc_export(survey)["train"]
    assert (tile.pixels[0, 0, 0], get_labels(tile)) == (200, [("diseased", (300, 300, 340, 340))])


def test_voc_export_includes_corrections_added_trees_and_empty_checked_areas(
    row_factory, reviewer_client, make_stored_image, read_voc_export
):
    survey = row_factory.create_survey()
    image, empty = make_stored_image(survey), make_stored_image(survey, shade=100)
    view = row_factory.create_tree(
        image, (10, 10, 60, 60), mask=make_box_mask(10, 10, 60, 60), status="confirmed"
    ).best_view
    view.x1, view.edited, view.drawn_mask = 80, True, make_box_mask(20, 20, 30, 30)
    added = row_factory.create_tree(image, (200, 200, 240, 240), status="confirmed").best_view
    added.detection_id, added.edited, added.drawn_mask = None, True, make_box_mask(200, 200, 220, 220)
    row_factory.insert_row(
        CheckedArea(
            image_id=empty.id, x0=50, y0=50, x1=350, y1=250, account_id=row_factory.create_account().id
        )
    )

    tiles = [tile for split in read_voc_export(survey).values() for tile in split]
    checked, corrected = sorted(tiles, key=lambda tile: len(tile.objects))
    assert get_labels(corrected) == [("diseased", (10, 10, 80, 60)), ("diseased", (200, 200, 240, 240))]
    assert corrected.mask.sum() == 100 + 400
    assert (checked.pixels.shape, checked.objects, checked.mask.any()) == ((200, 300, 3), [], False)


def test_voc_export_masks_out_tree_confirmed_in_another_image(
    row_factory, make_stored_image, read_voc_export
):
    survey = row_factory.create_survey()
    first, second = (make_stored_image(survey, shade=shade, corner=CORNER) for shade in (100, 200))
    shared_tree = row_factory.create_tree(
        first, (80, 80, 120, 120), status="confirmed", **make_position_columns(100, 100)
    )
    row_factory.create_view(shared_tree, second, (82, 80, 122, 120))
    row_factory.create_tree(
        first, (380, 280, 420, 320), status="confirmed", **make_position_columns(400, 300)
    )
    row_factory.insert_row(
        CheckedArea(
            image_id=second.id, x0=0, y0=0, x1=600, y1=500, account_id=row_factory.create_account().id
        )
    )

    (tile,) = (tile for tile in read_voc_export(survey)["train"] if tile.pixels[0, 0, 0] == 200)
    assert get_labels(tile) == [("diseased", (82, 80, 122, 120))]
    assert tile.pixels[270:330, 370:430].max() <= 2
    assert (tile.mask[270:330, 370:430] == 255).all()


def test_voc_export_downsamples_crown_wider_than_tile(row_factory, make_stored_image, read_voc_export):
    survey = row_factory.create_survey()
    row_factory.create_tree(make_stored_image(survey, (2000, 1200)), (0, 100, 2000, 1100), status="confirmed")
    (tile,) = read_voc_export(survey)["train"]
    assert (tile.pixels.shape[:2], tile.gsd_m) == ((500, 1000), 0.2)
    assert get_labels(tile) == [("diseased", (0, 0, 1000, 500))]


def test_voc_export_split_is_stable_across_images_and_exports(
    row_factory, reviewer_client, make_stored_image
):
    survey = row_factory.create_survey()

    def add_trees_and_export(steps):
        for step in steps:
            for shift in (0, 1):
                x = step * 1900 + shift * 150
                image = make_stored_image(
                    survey, (300, 200), step * 2 + shift, (CORNER[0] + x / 10, CORNER[1]), name=str(x)
                )
                row_factory.create_tree(
                    image, (130, 80, 170, 120), status="confirmed", **make_position_columns(x + 150, 100)
                )
        archive = zipfile.ZipFile(
            io.BytesIO(reviewer_client.get(f"/surveys/{survey.id}/exports/voc").content)
        )
        origins = json.loads(archive.read("VOCdevkit/VOC2007/manifest.json"))["tiles"]
        stems_by_split = {
            split: archive.read(f"VOCdevkit/VOC2007/ImageSets/Main/{split}.txt").decode() for split in SPLITS
        }
        return {
            shapely.affinity.translate(
                shapely.box(*origins[stem]["window"]), int(origins[stem]["source"])
            ): split
            for split in SPLITS
            for stem in stems_by_split[split].split()
        }

    first_splits, second_splits = add_trees_and_export(range(10)), add_trees_and_export(range(10, 20))
    assert first_splits.items() <= second_splits.items()
    assert len(second_splits) == 40
    assert set(second_splits.values()) == set(SPLITS)
    assert not any(
        a.intersection(b).area and second_splits[a] != second_splits[b]
        for a, b in combinations(second_splits, 2)
    )


def test_voc_export_without_verdicts_is_valid_empty_zip(row_factory, reviewer_client):
    archive = zipfile.ZipFile(
        io.BytesIO(reviewer_client.get(f"/surveys/{row_factory.create_survey().id}/exports/voc").content)
    )
    assert archive.read("VOCdevkit/VOC2007/ImageSets/Main/train.txt") == b""


def test_voc_export_keeps_checked_area_that_tile_of_tree_covers(
    row_factory, make_stored_image, reviewer_client
):
    image = make_stored_image(row_factory.create_survey())
    row_factory.create_tree(image, box=(400, 300, 450, 350), status="confirmed")
    reviewer_client.post(
        f"/images/{image.id}/checked-areas", json={"box": [0, 0, 200, 200]}
    ).raise_for_status()

    archive = zipfile.ZipFile(
        io.BytesIO(reviewer_client.get(f"/surveys/{image.survey_id}/exports/voc").content)
    )

    tiles = json.loads(archive.read("VOCdevkit/VOC2007/manifest.json"))["tiles"].values()
    assert [(tile["window"], tile["checked"]) for tile in tiles] == [
        ([0, 0, 200, 200], True),
        ([0, 0, 600, 500], False),
    ]

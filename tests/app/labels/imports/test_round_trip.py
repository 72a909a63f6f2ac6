"""Export and import, in either order, preserve boxes, mask pixels and GSD."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from sqlalchemy import func, select

from testing.deployment import fetch_all_items, submit_job
from tests.label_datasets import encode_png, make_voc_xml, make_zip
from wiltwatch_app.db.corrections import CheckedArea, Correction
from wiltwatch_models.core.detection import Detection
from wiltwatch_models.datasets.dataset import Dataset

IMAGE_SIZE = (1500, 400)
# The checked area is split into two tiles at x = 750. A third tile contains the whole crown on that boundary.
BOXES = [(100.3, 80.6, 148.2, 128.9), (135.5, 100, 178, 141.5), (700.2, 200, 760, 260), (1400, 0, 1500, 90.5)]


def read_dataset_contents(path):
    dataset = Dataset(path)
    examples = [
        dataset.read_example(name) for split in ("train", "val", "test") for name in dataset.list_names(split)
    ]
    return sorted(
        (sorted((item.label, item.box) for item in example.objects), example.mask.tobytes(), example.gsd_m)
        for example in examples
    )


@pytest.fixture
def export_voc(reviewer_client, tmp_path):
    def download_export(report):
        path = tmp_path / f"{report['survey_id']}.zip"
        path.write_bytes(reviewer_client.get(f"/surveys/{report['survey_id']}/exports/voc").content)
        return path

    return download_export


@pytest.fixture
def reviewed_job(reviewer_client, red_patch_model, run_tasks):
    """A job in a survey of two images at different GSDs, with sub-pixel boxes, all but one outlined."""
    discs = [shapely.box(*box).centroid.buffer(19.5) for box in BOXES]
    detections = [Detection(box, 0.9, disc) for box, disc in zip(BOXES, [None, *discs[1:]], strict=True)]
    original_detect = red_patch_model.detect
    red_patch_model.detect = lambda *args: original_detect(*args)[:0] + detections
    for seed, gsd in enumerate(("0.0731", "0.11")):
        pixels = np.random.default_rng(seed).integers(40, 50, (*IMAGE_SIZE[::-1], 3)) + np.array([0, 40, 0])
        job = submit_job(reviewer_client, [("a.png", encode_png(pixels))], survey="Flight", gsd=gsd)
    run_tasks()
    for tree in fetch_all_items(reviewer_client, f"/surveys/{job['survey_id']}/trees"):
        decision = "rejected" if tree["number"] == 1 else "confirmed"
        reviewer_client.post(f"/trees/{tree['id']}/verdicts", json={"decision": decision}).raise_for_status()
    area = {"box": [0, 0, *IMAGE_SIZE]}
    reviewer_client.post(f"/images/{job['images'][0]['id']}/checked-areas", json=area).raise_for_status()
    return job


def test_import_into_new_survey_reproduces_export(reviewed_job, export_voc, import_labels, run_tasks, db):
    original_export = export_voc(reviewed_job)
    report = import_labels(original_export.read_bytes(), "Copy", gsd=0.5)
    run_tasks()
    assert read_dataset_contents(export_voc(report)) == read_dataset_contents(original_export)
    assert {gsd_m for *_, gsd_m in read_dataset_contents(original_export)} == {0.0731, 0.11}
    # Only the checked area's three tiles become checked areas, and model outlines are not marked as drawn.
    assert db.scalar(select(func.count(CheckedArea.id))) == 1 + 3
    assert set(db.scalars(select(Correction.drawn))) == {False}


def test_import_into_source_survey_applies_only_edited_labels(
    reviewed_job, export_voc, import_labels, list_trees
):
    original_trees, content = list_trees(reviewed_job), export_voc(reviewed_job).read_bytes()
    report = import_labels(content, "Flight")
    assert (report["job_ids"], report["added"], report["updated"], report["kept"]) == ([], 0, 0, 0)
    assert list_trees(reviewed_job) == original_trees

    archive = zipfile.ZipFile(io.BytesIO(content))
    name = next(name for name in archive.namelist() if name.endswith("_750_0_1500_400.xml"))
    edited_files = {
        name.rpartition("/")[2]: make_voc_xml(("diseased", (200, 300, 240, 340)), size=(750, 400))
    }
    assert list_trees(import_labels(edited_files, "Flight")) == [
        *original_trees,
        ("confirmed", (950, 300, 990, 340)),
    ]


def test_import_then_export_preserves_laoshan_labels(real_data_directory, export_voc, import_labels):
    root = real_data_directory / "laoshan"
    source = Dataset(root)
    names = source.list_names("val")
    files = {
        str(file.relative_to(root)): file.read_bytes() for file in root.glob("*/*") if file.stem in names
    }
    path = export_voc(import_labels(make_zip(files)))
    tiles = json.loads(zipfile.ZipFile(path).read("VOCdevkit/VOC2007/manifest.json"))["tiles"]
    exported = Dataset(path)
    assert sorted(Path(tile["source"]).stem for tile in tiles.values()) == sorted(names)
    for name, tile in tiles.items():
        original, round_tripped = source.read_example(Path(tile["source"]).stem), exported.read_example(name)
        assert round_tripped.objects == original.objects
        # Components under 20 pixels have no box in this dataset, so they belong to no tree.
        for x0, y0, x1, y1 in np.array([item.box for item in original.objects], int).reshape(-1, 4):
            assert np.array_equal(round_tripped.mask[y0:y1, x0:x1], original.mask[y0:y1, x0:x1])
        assert (round_tripped.mask <= original.mask).all()

"""An import never hides trees from the model, asks where labels are ambiguous, and can be corrected."""

import hashlib
import io

import numpy as np
import pytest
from PIL import Image

from testing.deployment import fetch_all_items, submit_job
from tests.label_datasets import encode_png, make_test_png, make_voc_xml, make_zip
from tests.synthetic_images import make_test_image, write_oriented_jpeg

A, B, C = (100, 80, 148, 128), (300, 200, 340, 250), (450, 300, 490, 340)
ROTATED_A = (452, 272, 500, 320)
IMAGE = make_test_png([A, B])
FILES = {"a.png": IMAGE, "a.xml": make_voc_xml(("diseased", A))}
CAR_FILES = {"a.png": IMAGE, "a.xml": make_voc_xml(("diseased", A), ("car", B), ("car", C))}


def list_checked_areas(client):
    return [tuple(area["box"]) for area in fetch_all_items(client, "/images/1/checked-areas")]


def test_job_searches_image_that_an_import_brought(
    import_labels, list_trees, reviewer_client, red_patch_model, run_tasks
):
    def look_up_job_ids():
        files = [{"name": "a.png", "sha256": hashlib.sha256(IMAGE).hexdigest()}]
        lookup = reviewer_client.post("/files/lookup", json={"survey": "Labels", "files": files}).json()
        return lookup["items"][0]["job_ids"]

    report = import_labels(FILES)
    assert look_up_job_ids() == []
    job = submit_job(reviewer_client, [("a.png", IMAGE)], survey="Labels")
    # An import that arrives meanwhile must not cancel the search.
    import_labels(FILES, gsd=0.05)
    run_tasks()
    assert list_trees(report) == [("confirmed", A), ("suspected", B)]
    assert len(fetch_all_items(reviewer_client, f"/jobs/{job['id']}/detections")) == 2
    assert job["id"] in look_up_job_ids()


@pytest.mark.both_databases
@pytest.mark.parametrize("files", [FILES, {"a.xml": FILES["a.xml"]}], ids=["images", "labels only"])
def test_partial_reimport_searches_image_and_withdraws_only_imported_checked_area(
    import_labels, list_trees, reviewer_client, red_patch_model, run_tasks, files
):
    import_labels(FILES)
    reviewer_client.post("/images/1/checked-areas", json={"box": [0, 0, 50, 50]}).raise_for_status()
    report = import_labels(files, complete=False)
    run_tasks()
    assert list_trees(report) == [("confirmed", A), ("suspected", B)]
    assert list_checked_areas(reviewer_client) == [(0, 0, 50, 50)]


@pytest.mark.both_databases
@pytest.mark.parametrize("is_searched", [False, True])
def test_reimport_with_ignored_class_withdraws_its_trees(
    import_labels, list_trees, red_patch_model, run_tasks, is_searched
):
    import_labels(CAR_FILES, classes={"car": "diseased"}, complete=not is_searched)
    run_tasks()
    reports = [import_labels(CAR_FILES, classes={"car": "ignore"}) for _ in range(2)]
    assert [(report["withdrawn"], report["kept"]) for report in reports] == [(2, 0), (0, 0)]
    assert list_trees(reports[1]) == [("confirmed", A), *[("suspected", B)] * is_searched]

    report = import_labels(CAR_FILES, classes={"car": "lookalike"})
    assert list_trees(report) == [("confirmed", A), ("rejected", B), ("rejected", C)]


@pytest.mark.parametrize(
    ("path", "body", "expected_trees"),
    [
        ("verdicts", {"decision": "confirmed"}, []),
        ("corrections", {"image_id": 1, "box": [300, 200, 350, 250]}, []),
        ("field-records", {"finding": "felled"}, [("suspected", B)]),
    ],
)
def test_reimport_withdraws_reviewed_tree_only_with_overwrite(
    import_labels, list_trees, reviewer_client, path, body, expected_trees
):
    import_labels(CAR_FILES, classes={"car": "diseased"})
    reviewer_client.post(f"/trees/2/{path}", json=body).raise_for_status()
    report = import_labels(CAR_FILES, classes={"car": "ignore"})
    assert (report["withdrawn"], report["kept"], report["disagreements"][0]["number"]) == (1, 1, 2)
    assert [status for status, _ in list_trees(report)] == ["confirmed"] * 2

    report = import_labels(CAR_FILES, classes={"car": "ignore"}, overwrite=True)
    assert (report["overwritten"], list_trees(report)) == (1, [("confirmed", A), *expected_trees])
    assert reviewer_client.get("/trees/2").status_code == 200
    assert reviewer_client.get("/trees/2/verdicts").json()["items"][-1]["decision"] == "cleared"


@pytest.mark.parametrize(
    "label_files",
    [
        {"a.txt": "", "obj.names": "diseased"},
        {"a.xml": make_voc_xml()},
        {"SegmentationClass/a.png": encode_png(np.zeros((400, 600)))},
    ],
    ids=["yolo", "voc", "mask"],
)
def test_import_rejects_set_without_any_label_unless_background(import_labels, reviewer_client, label_files):
    files = {"a.png": IMAGE} | label_files
    assert import_labels(files, expected_status=422)["code"] == "labels_all_empty"
    assert fetch_all_items(reviewer_client, "/surveys") == []
    import_labels(files, background=True)
    assert list_checked_areas(reviewer_client) == [(0, 0, 600, 400)]


def test_import_makes_tree_of_mask_region_outside_every_box(import_labels, list_trees):
    mask = np.zeros((400, 600))
    for x0, y0, x1, y1 in (A, B, C):
        mask[y0:y1, x0:x1] = 1
    files = {
        "JPEGImages/a.png": IMAGE,
        "Annotations/a.xml": make_voc_xml(("diseased", A), ("car", C)),
        "SegmentationClass/a.png": encode_png(mask),
    }
    assert list_trees(import_labels(files, classes={"car": "ignore"})) == [("confirmed", A), ("confirmed", B)]


@pytest.mark.parametrize("includes_image", [True, False])
def test_import_previews_both_orientations_and_follows_choice(
    import_labels, list_trees, reviewer_client, red_patch_model, run_tasks, tmp_path, includes_image
):
    photo = write_oriented_jpeg(tmp_path / "a.jpg", make_test_image(boxes=[A]), orientation=3).read_bytes()
    files = {"a.xml": make_voc_xml(("diseased", ROTATED_A))}
    if includes_image:
        files["a.jpg"] = photo
    else:
        submit_job(reviewer_client, [("a.jpg", photo)], survey="Labels")
        run_tasks()
    problem = import_labels(files, expected_status=422)
    assert problem["code"] == "labels_orientation_ambiguous"

    url = f"/imports/{reviewer_client.post('/imports', content=make_zip(files)).json()['id']}/preview"
    query = {"label_file": problem["fields"]["entry_label_file"], "survey": "Labels"}
    for orientation, expected_is_red in (("upright", False), ("stored", True)):
        preview = Image.open(
            io.BytesIO(reviewer_client.get(url, params=query | {"orientation": orientation}).content)
        )
        red, green, _ = preview.getpixel((120, 120))
        assert (red > green) == expected_is_red
    assert (
        reviewer_client.get(url, params=query | {"label_file": "b.xml", "orientation": "stored"}).status_code
        == 404
    )

    assert ("confirmed", ROTATED_A) in list_trees(import_labels(files, orientation="upright"))
    report = import_labels(files, orientation="stored")
    assert (report["withdrawn"], list_trees(report)) == (1, [("confirmed", A)])


def test_import_converts_labels_drawn_on_upright_tiff(import_labels, list_trees):
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    Image.fromarray(make_test_image(boxes=[A])).save(buffer, "TIFF", exif=exif)
    # Orientation 6 turns the image clockwise, so that x becomes 400 - y.
    files = {
        "a.tif": buffer.getvalue(),
        "a.xml": make_voc_xml(("diseased", (272, 100, 320, 148)), size=(400, 600)),
    }
    assert list_trees(import_labels(files)) == [("confirmed", A)]

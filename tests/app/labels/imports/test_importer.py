"""Label import is idempotent, and preserves reviewers' decisions unless `overwrite` is set."""

import pytest
from sqlalchemy import func, select

from testing.deployment import fetch_all_items, submit_job
from tests.label_datasets import make_test_png, make_voc_xml, make_yolo_line, make_zip
from tests.synthetic_images import (
    DJI_XMP_ATTRIBUTES,
    UTM_PROFILE,
    make_test_image,
    make_xmp,
    write_jpeg,
    write_oriented_jpeg,
    write_tiff,
)
from wiltwatch_app.db.corrections import CheckedArea, Correction
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.verdicts import Verdict

A, B, C = (100, 80, 148, 128), (300, 200, 340, 250), (450, 300, 490, 340)
CLASSES = {"dead": "diseased", "roof": "lookalike", "car": "ignore"}
FILES = {"a.png": make_test_png([A, B]), "a.xml": make_voc_xml(("diseased", A), ("lookalike", B))}


def get_nonzero_counts(report):
    return {
        key: report[key] for key in ("added", "updated", "unchanged", "kept", "overwritten") if report[key]
    }


def list_tree_ids(client, report):
    return [tree["id"] for tree in fetch_all_items(client, f"/surveys/{report['survey_id']}/trees")]


@pytest.mark.both_databases
def test_import_creates_decided_trees_idempotently(import_labels, list_trees, reviewer_client, db):
    difficult_label = ("dead", C, "<difficult>1</difficult>")
    files = FILES | {
        "a.xml": make_voc_xml(("dead", A), ("dead", A), ("roof", B), difficult_label, ("car", (1, 1, 9, 9))),
        "clean.png": make_test_png(),
        "clean.xml": make_voc_xml(),
        "unseen.png": make_test_png([C]),
    }
    first_report, second_report = (import_labels(files, classes=CLASSES, gsd=0.05) for _ in range(2))

    assert (get_nonzero_counts(first_report), get_nonzero_counts(second_report)) == (
        {"added": 3},
        {"unchanged": 3},
    )
    assert (first_report["labelled_images"], first_report["unlabelled_images"], second_report["job_ids"]) == (
        2,
        1,
        [],
    )
    assert list_trees(second_report) == [("confirmed", A), ("rejected", B), ("unsure", C)]
    job = reviewer_client.get(f"/jobs/{first_report['job_ids'][0]}").json()
    assert (job["status"], [image["gsd_m"] for image in job["images"]]) == ("done", [0.05, 0.05])
    tables = (Verdict, Correction, CheckedArea)
    assert [db.scalar(select(func.count(table.id))) for table in tables] == [3, 3, 2]


def test_reimport_leaves_box_with_two_classes_unchanged(import_labels):
    files = FILES | {"a.xml": make_voc_xml(("diseased", A), ("lookalike", A))}
    import_labels(files)
    assert get_nonzero_counts(import_labels(files)) == {"unchanged": 2}


def test_reimport_updates_gsd(import_labels, reviewer_client):
    import_labels(FILES)
    report = import_labels(FILES, gsd=0.04)
    tree = reviewer_client.get(f"/trees/{list_tree_ids(reviewer_client, report)[0]}").json()
    assert tree["crown_area_m2"] == pytest.approx(3.1416 / 4 * (48 * 0.04) ** 2, rel=1e-3)
    assert reviewer_client.get(f"/jobs/{report['job_ids'][0]}").json()["status"] == "done"


@pytest.mark.parametrize(("decision", "status"), [("rejected", "rejected"), ("cleared", "suspected")])
def test_import_keeps_and_reports_conflicting_verdict_unless_overwrite(
    import_labels, list_trees, reviewer_client, decision, status
):
    tree_id = list_tree_ids(reviewer_client, import_labels(FILES))[0]
    reviewer_client.post(f"/trees/{tree_id}/verdicts", json={"decision": decision}).raise_for_status()
    expected_disagreement = {"tree_id": tree_id, "number": 1, "image_name": "a.png", "about": "verdict"}
    expected_disagreement |= {"status": status, "imported": "confirmed"}

    default_report = import_labels(FILES)
    assert (get_nonzero_counts(default_report), default_report["disagreements"]) == (
        {"unchanged": 1, "kept": 1},
        [expected_disagreement],
    )
    assert list_trees(default_report)[0] == (status, A)

    overwrite_report = import_labels(FILES, overwrite=True)
    assert (get_nonzero_counts(overwrite_report), overwrite_report["disagreements"]) == (
        {"unchanged": 1, "overwritten": 1},
        [expected_disagreement],
    )
    assert list_trees(overwrite_report)[0] == ("confirmed", A)
    history = reviewer_client.get(f"/trees/{tree_id}/verdicts").json()["items"]
    assert [verdict["decision"] for verdict in history] == ["confirmed", decision, "confirmed"]


def test_reimport_keeps_corrected_box_without_duplicate(import_labels, list_trees, reviewer_client):
    tree = reviewer_client.get(f"/trees/{list_tree_ids(reviewer_client, import_labels(FILES))[0]}").json()
    reviewer_client.post(
        f"/trees/{tree['id']}/corrections", json={"image_id": tree["image_id"], "box": C}
    ).raise_for_status()
    report = import_labels(FILES)
    assert [disagreement["about"] for disagreement in report["disagreements"]] == ["shape"]
    assert list_trees(report) == [("confirmed", C), ("rejected", B)]


@pytest.mark.both_databases
def test_partial_import_adds_only_unlabeled_detections_despite_fragments(
    import_labels, list_trees, reviewer_client, red_patch_model, run_tasks, db
):
    fragments = [(100, 80, 120, 128), (126, 80, 148, 128)]
    report = import_labels(FILES | {"a.png": make_test_png([*fragments, B, C])}, complete=False)
    run_tasks()
    assert list_trees(report) == [("confirmed", A), ("rejected", B), ("suspected", C)]
    detections = fetch_all_items(reviewer_client, f"/jobs/{report['job_ids'][0]}/detections")
    assert sorted(detection["tree_id"] for detection in detections) == list_tree_ids(reviewer_client, report)
    assert db.scalar(select(CheckedArea)) is None


def test_rerun_keeps_undetected_imported_trees(
    import_labels, list_trees, admin_client, red_patch_model, run_tasks
):
    report = import_labels(FILES | {"a.png": make_test_png([A])})
    run_tasks()
    assert red_patch_model.requested_blocks == []
    admin_client.post(f"/surveys/{report['survey_id']}/rerun").raise_for_status()
    run_tasks()
    assert red_patch_model.requested_blocks
    assert list_trees(report) == [("confirmed", A), ("rejected", B)]


def test_import_without_images_matches_survey_images_by_name(
    import_labels, list_trees, reviewer_client, red_patch_model, run_tasks
):
    submit_job(reviewer_client, [("DJI_01.PNG", make_test_png([A, B]))], survey="Flight")
    run_tasks()
    label_box = (103, 78, 150, 131)
    report = import_labels(
        {"dji_01.txt": make_yolo_line(0, label_box) + make_yolo_line(0, C)},
        "Flight",
        classes={"0": "diseased"},
    )
    assert get_nonzero_counts(report) == {"added": 1, "updated": 1}
    assert list_trees(report) == [("confirmed", label_box), ("suspected", B), ("confirmed", C)]


def test_import_succeeds_while_image_job_is_queued(
    import_labels, list_trees, reviewer_client, red_patch_model, run_tasks
):
    image = make_test_png([A, B, C])
    submit_job(reviewer_client, [("a.png", image)], survey="Labels")
    report = import_labels(FILES | {"a.png": image})
    run_tasks()
    assert list_trees(report) == [("confirmed", A), ("rejected", B), ("suspected", C)]


@pytest.mark.both_databases
def test_import_merges_crown_labeled_in_overlapping_photos(
    import_labels, reviewer_client, run_tasks, tmp_path
):
    files = {}
    for shift in (0, 6, 12):
        boxes = [(x0 + shift, y0, x1 + shift, y1) for x0, y0, x1, y1 in (A, B, C)]
        photo = write_jpeg(
            tmp_path / "photo.jpg", make_test_image(boxes=boxes), tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True
        )
        names = ["diseased", "diseased", "lookalike" if shift == 12 else "diseased"]
        files |= {
            f"{shift}.jpg": photo.read_bytes(),
            f"{shift}.xml": make_voc_xml(*zip(names, boxes, strict=True)),
        }
    for expected in ({"added": 9}, {"unchanged": 9}):
        report = import_labels(files)
        run_tasks()
        assert get_nonzero_counts(report) == expected
        items = fetch_all_items(reviewer_client, f"/surveys/{report['survey_id']}/trees")
        assert sorted((tree["status"], tree["view_count"]) for tree in items) == [
            *[("confirmed", views) for views in (2, 3, 3)],
            ("rejected", 1),
        ]
        assert reviewer_client.get("/jobs").json()["items"][0]["status"] == "done"


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        (
            {"b.png": make_test_png(), "b.xml": make_voc_xml(("dead", A))},
            422,
            "classes 'dead', 'diseased', 'lookalike'",
        ),
        ({"b.png": make_test_png()[:500], "b.xml": make_voc_xml()}, 422, "b.png is damaged"),
        ({"b.xml": make_voc_xml()}, 422, "b.xml has no JPEG, PNG or TIFF image"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY x "y">]>' + make_voc_xml()}, 422, "entities"),
        ({"a.xml": make_voc_xml() + " " * 20_000_000}, 413, "20 MB"),
    ],
)
def test_import_with_invalid_file_fails_and_stores_nothing(import_labels, context, db, files, status, cause):
    assert cause in import_labels(FILES | files, expected_status=status)["detail"]
    assert db.scalar(select(Image)) is None
    assert [
        *context.storage.incoming_directory.iterdir(),
        *context.storage.originals_directory.iterdir(),
    ] == []


def test_large_import_is_split_into_multiple_jobs(import_labels, list_trees, monkeypatch):
    monkeypatch.setattr("wiltwatch_app.labels.imports.service._BATCH_IMAGES", 1)
    duplicate_files = {"copy.png": FILES["a.png"], "copy.xml": FILES["a.xml"]}
    report = import_labels(
        FILES
        | duplicate_files
        | {"../../c.png": make_test_png([C]), "../../c.xml": make_voc_xml(("diseased", C))}
    )
    assert (len(report["job_ids"]), get_nonzero_counts(report)) == (2, {"added": 3, "unchanged": 2})


def test_import_rejects_station_other_account_and_sample_survey(
    reviewer_client, station_client, admin_client, row_factory
):
    assert station_client.post("/imports", content=make_zip(FILES)).status_code == 403
    staged_import = reviewer_client.post("/imports", content=make_zip(FILES)).json()
    assert staged_import["classes"] == [{"name": "diseased", "count": 1}, {"name": "lookalike", "count": 1}]
    apply_url, sample = f"/imports/{staged_import['id']}/apply", row_factory.create_survey(sample=True)
    assert admin_client.post(apply_url, json={"survey": "Mine"}).status_code == 404
    assert reviewer_client.post(apply_url, json={"survey": sample.name}).status_code == 409


def test_training_readiness_uses_imported_dataset_splits(import_labels, admin_client, db):
    files = {}
    for number in range(16):
        stem = f"{'valid' if number < 6 else 'train'}/{number}"
        files |= {
            f"{stem}.png": make_test_png([(number, 0, 50, 50)]),
            f"{stem}.xml": make_voc_xml(("diseased", A)),
        }
    import_labels(files)
    readiness = admin_client.get("/training-readiness").json()
    assert (readiness["training_trees"], readiness["held_out_trees"], readiness["more_needed"]) == (10, 6, 0)
    assert set(db.scalars(select(Image.split))) == {"train", "val", "test"}


def test_import_applies_exif_orientation_and_excludes_nodata(
    import_labels, list_trees, reviewer_client, tmp_path
):
    half_nodata_pixels = make_test_image()
    half_nodata_pixels[:, 300:] = 0
    report = import_labels(
        {
            "a.jpg": write_oriented_jpeg(tmp_path / "a.jpg", make_test_image(), orientation=6).read_bytes(),
            "a.xml": make_voc_xml(("diseased", C)),
            "b.tif": write_tiff(tmp_path / "b.tif", half_nodata_pixels, **UTM_PROFILE).read_bytes(),
            "b.xml": make_voc_xml(("diseased", A)),
            "c.tif": write_tiff(tmp_path / "c.tif", 0 * half_nodata_pixels, **UTM_PROFILE).read_bytes(),
            "c.xml": make_voc_xml(),
        }
    )
    assert list_trees(report) == [("confirmed", C), ("confirmed", A)]
    coverage = reviewer_client.get(f"/surveys/{report['survey_id']}/coverage").json()
    assert coverage["placed_m2"] == pytest.approx(30 * 40, rel=0.05)

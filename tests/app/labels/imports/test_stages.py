from testing.deployment import fetch_all_items
from tests.label_datasets import make_test_png, make_voc_xml

BOXES = [(20 + 60 * index, 20, 60 + 60 * index, 60) for index in range(4)]


def make_files(first_stage_xml):
    objects = [
        ("diseased", BOXES[0], first_stage_xml),
        ("diseased", BOXES[1], "<stage>early</stage>"),
        ("diseased", BOXES[2], "<stage>red</stage><difficult>1</difficult>"),
        ("lookalike", BOXES[3], "<stage>red</stage>"),
    ]
    return {"a.png": make_test_png(), "a.xml": make_voc_xml(*objects)}


def test_imported_stage_becomes_stage_of_confirmed_verdict(import_labels, reviewer_client):
    def import_first_stage(stage_xml, **options):
        report = import_labels(make_files(stage_xml), **options)
        trees = fetch_all_items(reviewer_client, f"/surveys/{report['survey_id']}/trees")
        assert [(tree["status"], tree["stage"]) for tree in trees[1:]] == [
            ("confirmed", "yellowing"),
            ("unsure", None),
            ("rejected", None),
        ]
        assert (
            reviewer_client.get(f"/trees/{trees[0]['id']}/verdicts").json()["items"][-1]["stage"]
            == trees[0]["stage"]
        )
        return trees[0]["stage"], report["updated"], report["kept"]

    assert import_first_stage("") == (None, 0, 0)
    assert import_first_stage("<stage>red</stage>") == ("red", 1, 0)
    assert import_first_stage("") == ("red", 0, 0)
    assert import_first_stage("<stage>grey</stage>") == ("red", 0, 1)
    assert import_first_stage("<stage>grey</stage>", overwrite=True) == ("grey", 0, 0)

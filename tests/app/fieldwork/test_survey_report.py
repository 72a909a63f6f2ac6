import hashlib
import io
import json
import re

import openpyxl
import pytest
import shapely

from wiltwatch_app.audits.schemas import AuditOut, IntervalOut
from wiltwatch_app.db.images import Run
from wiltwatch_app.fieldwork.reports import figures
from wiltwatch_web.reports import totals_tables

# At 36 degrees north, a cell of 0.01 degrees is 901.6 m by 1,109.6 m.
CELL_HA = 100.04
HOSTILE_TEXT = "=1+1<img src=x>"
STANDS = [
    {"name": "1", "乡镇": "East", "村": "Hill", "owner": "State"},
    {"name": "2", "乡镇": "East", "村": "Lake", "owner": "State"},
    {"name": "3", "乡镇": "West", "村": "Hill", "owner": HOSTILE_TEXT},
    {"name": "4"},
]


def make_cell_box(index, width=1.0):
    return shapely.box(120 + index / 100, 36, 120 + (index + width) / 100, 36.01)


def put_compartments(client, property_sets, boxes=None, file_name="stands"):
    boxes = boxes or [make_cell_box(index) for index in range(len(property_sets))]
    features = [
        {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(box)}
        for properties, box in zip(property_sets, boxes, strict=True)
    ]
    client.put(
        f"/compartment-files/{file_name}", content=json.dumps({"features": features})
    ).raise_for_status()


def fetch_workbook(client, url, **options):
    return openpyxl.load_workbook(io.BytesIO(client.get(url, **options).raise_for_status().content))


def read_rows(worksheet, *headings):
    header, *rows = worksheet.values
    return [[row[header.index(heading)] for heading in headings] for row in rows if any(row)]


@pytest.fixture
def survey_url(row_factory, reviewer_client):
    """Cells 0, 1 and half of 2 are searched. Of seven confirmed trees, two are in no compartment."""
    survey, ground = row_factory.create_survey(name=HOSTILE_TEXT), make_cell_box(0, 2.5)
    bounds = dict(zip(("west", "south", "east", "north"), ground.bounds, strict=True))
    image = row_factory.create_image(survey, **bounds)
    row_factory.db.get(Run, image.current_run_id).ground = shapely.geometry.mapping(ground)
    for cell, columns in [
        (0.5, {"stage": "red", "felled": True}),
        (0.6, {"stage": "red"}),
        (1, {"stage": "grey"}),
        (1.5, {"follow_up": "gone"}),
        (1.6, {"ground_check": "other_cause"}),
        (1.7, {"status": "rejected"}),
        (2.2, {"stage": "yellowing"}),
        (2.3, {"status": "unsure"}),
        (-1, {"stage": "red"}),
        (None, {}),
    ]:
        position = {} if cell is None else {"lon": 120 + cell / 100, "lat": 36.005}
        row_factory.create_tree(image, **{"status": "confirmed"} | position | columns)
    put_compartments(reviewer_client, STANDS)
    return f"/surveys/{survey.id}"


@pytest.mark.both_databases
def test_export_xlsx_counts_each_tree_once_by_township_village_and_stage(survey_url, reviewer_client):
    workbook = fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx")
    townships = workbook["Totals, level 1"]
    assert read_rows(
        townships, "乡镇", "Confirmed", "Felled", "Still to fell", "Gone", "Undecided", "Red"
    ) == [
        ["East", 4, 1, 2, 1, 0, 2],
        ["West", 1, 0, 1, 0, 1, 0],
        ["(no value)", None, None, None, None, None, None],
        ["Outside every compartment", 1, 0, 1, 0, 0, 1],
        ["No position", 1, 0, 1, 0, 0, 0],
        ["Total", 7, 1, 5, 1, 1, 3],
    ]
    assert [area_ha for [area_ha] in read_rows(townships, "Not searched, ha")] == pytest.approx(
        [0, CELL_HA / 2, CELL_HA, None, None, 1.5 * CELL_HA], abs=0.02
    )
    # One tree is on the edge between the two villages of East.
    assert read_rows(workbook["Totals, level 2"], "乡镇", "村", "Confirmed")[:3] in (
        [["East", "Hill", 3], ["East", "Lake", 1], ["West", "Hill", 1]],
        [["East", "Hill", 2], ["East", "Lake", 2], ["West", "Hill", 1]],
    )
    assert read_rows(workbook["By stage"], "Stage", "Confirmed", "Another cause") == [
        ["Yellowing", 1, 0],
        ["Red", 3, 0],
        ["Grey", 1, 0],
        ["Stage not recorded", 2, 1],
        ["Total", 7, 1],
    ]
    assert ["owner", "State", 4] in read_rows(
        workbook["By each attribute"], "Attribute", "Value", "Confirmed"
    )
    assert read_rows(workbook["Compartments"], "村", "Result")[2:4] == [
        ["Hill", "Diseased trees"],
        [None, "Not flown"],
    ]
    assert read_rows(workbook["By crew"], "Crew", "Felled") == [["No crew of this survey", 1]]
    assert "No audit" in workbook["Estimated misses"]["A3"].value


def test_export_xlsx_counts_overlapping_ground_once(survey_url, reviewer_client):
    property_sets = [{"name": "farm", "乡镇": "Farm"}, {"name": "3 again", "乡镇": "New"}]
    put_compartments(reviewer_client, property_sets, [make_cell_box(-2, 4), make_cell_box(2)], "second")
    worksheet = fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx")["Totals, level 1"]
    rows = read_rows(worksheet, "乡镇", "Confirmed", "Area, ha")
    assert [row[:2] for row in rows] == [
        ["East", 4],
        ["Farm", 1],
        ["New", 1],
        ["(no value)", None],
        ["No position", 1],
        ["Total", 7],
    ]
    assert [rows[1][2], rows[-1][2]] == pytest.approx([2 * CELL_HA, 6 * CELL_HA], abs=0.1)


def test_export_xlsx_collapses_unsearched_compartments_past_limit(survey_url, reviewer_client, monkeypatch):
    monkeypatch.setattr(totals_tables, "MAX_UNSURVEYED_ROWS", 0)
    worksheet = fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx")["Compartments"]
    assert read_rows(worksheet, "Compartment", "Not searched, ha")[3] == [
        "Compartments not searched: 1",
        pytest.approx(CELL_HA, abs=0.02),
    ]


def test_report_counts_trees_without_compartments_or_images(survey_url, row_factory, reviewer_client):
    reviewer_client.delete("/compartment-files/stands").raise_for_status()
    worksheet = fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx")["Compartments"]
    assert read_rows(worksheet, "Confirmed") == [[6], [1], [7]]
    for url in (survey_url, f"/surveys/{row_factory.create_survey().id}"):
        assert reviewer_client.post(f"{url}/reports").status_code == 201


def test_report_keeps_user_text_as_text(survey_url, reviewer_client):
    put_compartments(reviewer_client, [{"name": HOSTILE_TEXT, HOSTILE_TEXT: "#N/A"}, *STANDS[1:]])
    params = {"by": ["owner", HOSTILE_TEXT]}
    workbook = fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx", params=params)
    assert read_rows(workbook["Totals, level 1"], "owner", "Confirmed")[0] == [HOSTILE_TEXT, 1]
    assert {cell.data_type for sheet in workbook for row in sheet for cell in row} == {"s", "n"}
    html = reviewer_client.get(f"/ui{survey_url}/report", params=params).raise_for_status().text
    assert "<img src=x>" not in html
    assert ">=1+1&lt;img src=x&gt;</text>" in html


def test_export_xlsx_uses_language_of_query_or_header(survey_url, reviewer_client):
    url, headers = f"{survey_url}/exports/xlsx", {"Accept-Language": "zh-CN,zh;q=0.9"}
    workbook = fetch_workbook(reviewer_client, url, headers=headers)
    assert [name for name in workbook.sheetnames if re.search("[a-z]", name)] == []
    assert [cell.value for cell in workbook["按阶段"]["A"]][-1] == "合计"
    assert fetch_workbook(reviewer_client, f"{url}?language=en", headers=headers).sheetnames[0] == "Summary"


def test_report_routes_reject_unknown_attribute_or_option(survey_url, reviewer_client):
    url = f"{survey_url}/exports/xlsx"
    assert reviewer_client.get(f"{url}?by=county").json()["code"] == "report_unknown_attribute"
    assert reviewer_client.get(f"{url}?status=confirmed").json()["code"] == "query_unknown_option"
    assert reviewer_client.post(f"{survey_url}/reports", json={"by": ["county"]}).status_code == 422
    assert reviewer_client.get("/reports").json()["items"] == []
    assert "Totals, level 1" not in fetch_workbook(reviewer_client, f"{url}?by=").sheetnames


def test_export_xlsx_reports_crews_samples_and_audit(scenario):
    scenario.create_order(range(4))
    for cell, finding, day, evidence in [
        (0, "felled", 1, {"sample_id": "007", "lab_result": "pending"}),
        (0, "pine_wilt", 2, {"sample_id": "007", "lab_result": "positive"}),
        (0, "pine_wilt", 3, {"sample_id": "007"}),
        (1, "felled", 1, {"sample_id": "008"}),
        (2, "pine_wilt", 1, {"sample_id": "009", "lab_result": "positive", "id": "mistake"}),
    ]:
        observed_at = f"2026-06-0{day}T08:00Z"
        scenario.post_record(cell, finding, observed_at=observed_at, **evidence).raise_for_status()
    scenario.post_record(2, "cleared", withdraws="mistake").raise_for_status()
    scenario.post_record(5, client=scenario.office).raise_for_status()
    draw = scenario.office.post(f"{scenario.url}/acceptance-samples", json={"crew": "Crew A"}).json()
    scenario.office.post(f"/inspections/{draw['inspections'][0]['id']}/result", json={"result": "passed"})
    scenario.office.post(f"{scenario.url}/audits", json={"plot_count": 2}).raise_for_status()
    workbook = fetch_workbook(scenario.office, f"{scenario.url}/exports/xlsx")
    assert read_rows(workbook["By crew"], "Crew", "Assigned", "Felled", "To do", "Pass rate") == [
        ["Crew A", 4, 2, 2, 1],
        ["No crew of this survey", None, 1, None, None],
    ]
    assert read_rows(workbook["Laboratory results"], "Nematode found", "Awaiting the result") == [[1, 1]]
    assert sorted(read_rows(workbook["Wood samples"], "Sample label", "Result")) == [
        ["007", "Nematode found"],
        ["008", "Awaiting the result"],
    ]
    assert "No audit" in workbook["Estimated misses"]["A3"].value


def test_export_xlsx_gives_audit_estimate_only_when_bounded(survey_url, reviewer_client, monkeypatch):
    audit = AuditOut.model_construct(
        missed_tree_count=IntervalOut(estimate=4.5, low=3, high=11.5),
        recall=IntervalOut(estimate=0.6, low=0.409, high=0.701),
        bounded=True,
        outdated=True,
        plot_count=60,
        completed_plot_count=50,
        found_tree_count=3,
    )
    monkeypatch.setattr(figures, "load_survey_estimate", lambda _db, _survey_id: audit)
    rows = list(fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx")["Estimated misses"].values)
    assert [row[1:] for row in rows[1:3]] == [(4.5, 3, 11), (0.6, 0.4, 0.71)]
    assert "50 of 60" in rows[4][0]
    assert "does not describe the whole survey" in rows[-1][0]
    audit.bounded = False
    rows = list(fetch_workbook(reviewer_client, f"{survey_url}/exports/xlsx")["Estimated misses"].values)
    assert not any(row[1] for row in rows[1:])
    assert "Too few plots" in rows[-1][0]


def test_report_map_has_true_scale_and_tree_positions(survey_url, reviewer_client):
    html = reviewer_client.get(f"/ui{survey_url}/report").text
    searched_path = re.search(r'd="M([^"]+)Z" fill="#b9d8c6"', html)[1]
    left, top, right, bottom = shapely.MultiPoint(
        [[float(number) for number in pair.split(",")] for pair in searched_path.split()]
    ).bounds
    metres_per_px = 500 / int(re.search(r'v8h(\d+)v-8"[^>]*>\s*<text[^>]*>500 m', html)[1])
    assert (right - left) * metres_per_px == pytest.approx(2.5 * 901.6, rel=0.01)
    assert (bottom - top) * metres_per_px == pytest.approx(1109.6, rel=0.01)
    felled_x = int(re.search(r'<circle cx="(\d+)" cy="\d+" r="4.5"', html)[1])
    assert (felled_x - left) * metres_per_px == pytest.approx(901.6 / 2, rel=0.02)


@pytest.mark.both_databases
def test_submitted_report_is_unchanged_by_later_edits_and_survey_deletion(
    survey_url, reviewer_client, admin_client
):
    def fetch_copy():
        html = reviewer_client.get(f"/ui{report_url}").raise_for_status().text
        xlsx = reviewer_client.get(f"{report_url}/xlsx").raise_for_status().content
        return xlsx, re.search("<article.*</article>", html, re.DOTALL)[0]

    response = reviewer_client.post(f"{survey_url}/reports", json={"by": ["owner"], "language": "zh-Hans"})
    report = response.raise_for_status().json()
    report_url = f"/reports/{report['id']}"
    xlsx, html = fetch_copy()
    assert hashlib.sha256(xlsx).hexdigest() == report["xlsx_sha256"]
    assert report["author"] in [cell.value for cell in openpyxl.load_workbook(io.BytesIO(xlsx)).active["B"]]
    assert "合计" in html
    put_compartments(reviewer_client, [{"name": "other"}])
    second_report = reviewer_client.post(f"{survey_url}/reports").json()
    assert reviewer_client.get(f"{survey_url}/reports").json()["items"] == [second_report, report]
    admin_client.delete(f"{survey_url}?discard_verdicts=true").raise_for_status()
    assert fetch_copy() == (xlsx, html)
    assert reviewer_client.delete(f"/reports/{second_report['id']}").status_code == 403
    assert admin_client.delete(f"/reports/{second_report['id']}").status_code == 204
    assert reviewer_client.get("/reports").json()["items"] == [report | {"survey_id": None}]
    assert f'href="/ui{report_url}"' in reviewer_client.get("/ui/reports").text

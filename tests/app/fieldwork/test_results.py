"""Packages are edited with other programs, as a crew would, and sent back."""

import csv
import io
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
from openpyxl import load_workbook

from tests.scripted_survey import make_detection
from wiltwatch_app.fieldwork.results import readers, rows, service

NOTE = '=已伐\uff0c“烧毁”; 3,5 m "ok"'


class OrderFiles:
    """An order of the trees in cells 0 to 3 and the unsure tree in cell 6, whose numbers are 1 to 4 and 7."""

    def __init__(self, scenario):
        self.scenario, self.url = scenario, scenario.create_order([0, 1, 2, 3, 6])
        assert [scenario.trees[cell]["number"] for cell in range(7)] == list(range(1, 8))

    def download_package(self, package_format):
        return self.scenario.crew.get(f"{self.url}/exports/{package_format}").raise_for_status().content

    def post_file(self, content, client=None, **options):
        files = {"file": ("results", content.encode() if isinstance(content, str) else content)}
        params = {"time_zone": "Asia/Shanghai"} | options
        return (client or self.scenario.crew).post(f"{self.url}/results", files=files, params=params)

    def import_file(self, content, **options):
        """Return each row's status, or the code of its error."""
        report = self.post_file(content, **options).raise_for_status().json()
        return [
            get_error_code(row["error_info"]) if row["error"] else row["status"] for row in report["rows"]
        ]

    def get_record_values(self, cell, *names):
        [record] = self.scenario.list_records(cell)
        return [record[name] for name in names]


def get_error_code(info):
    """Return the code of the innermost message."""
    causes = [value for value in info["fields"].values() if isinstance(value, dict)]
    return get_error_code(causes[0]) if causes else info["code"]


def edit_csv(content, edits, delimiter=",", encoding="utf-8", convert_heading=str):
    table = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    output = io.StringIO()
    writer = csv.writer(output, delimiter=delimiter)
    writer.writerow(map(convert_heading, table[0]))
    writer.writerows((row | edits.get(int(row["number"]), {})).values() for row in table)
    return output.getvalue().encode(encoding)


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def order(scenario):
    return OrderFiles(scenario)


@pytest.fixture
def run_gdal(require_program):
    def run_program(name, *arguments):
        require_program(name, "gdal-bin")
        return subprocess.run([name, *arguments], check=True, capture_output=True, text=True).stdout

    return run_program


@pytest.mark.both_databases
def test_csv_is_previewed_and_then_recorded_once_in_any_spelling(order, scenario, monkeypatch):
    monkeypatch.setattr(service, "_TREES_PER_TRANSACTION", 1)
    package = order.download_package("csv")

    def build_file(finding, observed_at, dbh_cm, treatment, *arguments):
        values = {"finding": finding, "observed_at": observed_at, "dbh_cm": dbh_cm, "treatment": treatment}
        edits = {
            1: values | {"note": NOTE, "sample_id": "007"},
            2: {"finding": "not found"},
            3: {"finding": "x"},
        }
        return edit_csv(package, edits, *arguments)

    content = build_file("felled", "2026-03-04", "31.5", "burned")
    preview = order.post_file(content, dry_run=True).json()
    assert scenario.list_states(order.url) == ["pending"] * 5
    assert order.post_file(content).json() == preview | {"dry_run": False}
    assert preview["counts"] == {"recorded": 2, "duplicate": 0, "empty": 2, "error": 1}
    assert [(row["row"], row["number"]) for row in preview["rows"]] == [
        (2, 1),
        (3, 2),
        (4, 3),
        (5, 4),
        (6, 7),
    ]
    assert scenario.list_states(order.url) == ["felled", "not_found", "pending", "pending", "pending"]

    for variant in (
        content,
        build_file("FELLED", "04.03.2026", "31,5", "Burned", ";", "utf-8-sig", str.upper),
        build_file(" 已伐除 ", "2026年3月4日", "31.5厘米", "焚烧", ",", "gbk"),
        build_file(
            "Felled", "4-Mar-26", "315 mm", "burnt", "\t", "utf-16", lambda name: name.replace("_", " ")
        ),
    ):
        statuses = order.import_file(variant, client=scenario.office)
        assert statuses == ["duplicate", "duplicate", "cell_not_in_list", "empty", "empty"]
    assert order.get_record_values(0, "observed_at", "dbh_cm", "treatment", "sample_id", "note", "crew") == [
        *("2026-03-04T04:00:00Z", 31.5, "burned", "007", NOTE, "Crew A")
    ]


def test_xlsx_edited_with_openpyxl(order):
    workbook = load_workbook(io.BytesIO(order.download_package("xlsx")))
    worksheet = workbook.active
    columns = {cell.value: cell.column for cell in worksheet[1]} | {"foreman": worksheet.max_column + 1}
    worksheet.cell(1, columns["foreman"], "foreman")
    edits = {
        2: {
            "finding": "Felled",
            "observed_at": date(2026, 3, 4),
            "dbh_cm": 31.125,
            "sample_id": 12,
            "note": NOTE,
        },
        3: {"finding": "Other cause 其他原因", "observed_at": "2026/3/4 15:30", "foreman": "Li"},
        4: {
            "finding": "felled",
            "field_lon": "120°35'24\"E",
            "field_lat": 36.18,
            "field_accuracy_m": "10 ft",
        },
        5: {"dbh_cm": 30},
    }
    for row_number, values in edits.items():
        for name, value in values.items():
            worksheet.cell(row_number, columns[name], value)
    worksheet.insert_rows(1, 2)
    worksheet["A1"] = "North slope, second day"
    workbook.save(buffer := io.BytesIO())

    report = order.post_file(buffer.getvalue()).json()
    assert [row["status"] for row in report["rows"]] == ["recorded"] * 3 + ["error", "empty"]
    assert (report["rows"][0]["sheet"], report["rows"][0]["row"], report["unread_columns"]) == (
        "trees",
        4,
        ["foreman"],
    )
    assert order.get_record_values(0, "observed_at", "dbh_cm", "sample_id", "note", "lon") == [
        *("2026-03-04T04:00:00Z", 31.125, "12", NOTE, None)
    ]
    assert order.get_record_values(1, "finding", "observed_at") == ["other_cause", "2026-03-04T07:30:00Z"]
    assert order.get_record_values(2, "lon", "lat", "accuracy_m") == [120.59, 36.18, 3.048]


def test_geopackage_edited_with_gdal(order, scenario, tmp_path, run_gdal):
    (path := tmp_path / "order.gpkg").write_bytes(order.download_package("gpkg"))
    assert "felled: Felled 已伐除" in run_gdal("ogrinfo", path, "-fielddomain", "finding")
    for statement in (
        "UPDATE trees SET finding = 'felled', dbh_cm = 28 WHERE number = 1",
        "UPDATE trees SET observed_at = '2026-03-04T07:30:00.000Z' WHERE number = 1",
        "INSERT INTO trees (geom, finding) SELECT geom, 'new_tree' FROM trees WHERE number = 2",
    ):
        run_gdal("ogrinfo", path, "-sql", statement)
    assert order.import_file(path.read_bytes()) == ["recorded", *["empty"] * 4, "recorded"]
    assert order.get_record_values(0, "observed_at", "dbh_cm", "lon") == ["2026-03-04T07:30:00Z", 28, None]
    [report] = scenario.list_items(f"{order.url}/tree-reports")
    assert [report["lon"], report["lat"]] == pytest.approx(
        [scenario.trees[1][axis] for axis in ("lon", "lat")], abs=1e-7
    )

    for suffix, options in {
        "gpkg": ["-t_srs", "EPSG:32651", "-nln", "day2"],
        "xlsx": [],
        "csv": [],
        "kmz": ["-f", "LIBKML"],
    }.items():
        run_gdal("ogr2ogr", converted_path := tmp_path / f"converted.{suffix}", path, "trees", *options)
        statuses = order.import_file(converted_path.read_bytes())
        new_tree_status = "result_new_tree_no_position" if suffix in ("xlsx", "csv") else "duplicate"
        assert statuses == ["duplicate", *["empty"] * 4, new_tree_status], suffix


def test_zipped_qfield_project_includes_edits_in_the_write_ahead_log(order, tmp_path):
    (path := tmp_path / "order.gpkg").write_bytes(order.download_package("gpkg"))
    with closing(sqlite3.connect(path, autocommit=True)) as db:
        for (trigger,) in db.execute(
            "SELECT name FROM sqlite_master WHERE name LIKE 'rtree%update%'"
        ).fetchall():
            db.execute(f"DROP TRIGGER {trigger}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("UPDATE trees SET finding = 'felled' WHERE number = 2")
        content = build_zip(
            {f"project/{file.name}": file.read_bytes() for file in tmp_path.glob("order.gpkg*")}
        )
    assert order.import_file(content) == ["empty", "recorded", "empty", "empty", "empty"]


def test_kmz_edited_in_name_and_description(order, scenario, tmp_path, run_gdal):
    with zipfile.ZipFile(io.BytesIO(order.download_package("kmz"))) as archive:
        root = ElementTree.fromstring(archive.read("doc.kml"))
    placemarks = root.findall(".//{*}Placemark")
    descriptions = [placemark.find("{*}description") for placemark in placemarks]
    descriptions[0].text = descriptions[0].text.replace("dbh_cm: ", "DBH_CM: 31,5") + "Felled, a &lt; b"
    placemarks[1].find("{*}name").text = "2号 未找到"
    placemarks[2].find(".//{*}Data[@name='finding']/{*}value").text = "other_cause"
    placemarks[3].find("{*}name").text = "4 felled"
    descriptions[3].text += "not found"
    descriptions[4].text += "<br>结果\uff1a疫木<br>日期\uff1a2026/3/4"
    (path := tmp_path / "edited.kml").write_bytes(ElementTree.tostring(root))
    assert order.import_file(build_zip({"doc.kml": path.read_bytes()})) == [
        *["recorded"] * 3,
        "result_two_values",
        "recorded",
    ]
    assert scenario.list_states(order.url) == ["felled", "not_found", "other_cause", "pending", "pine_wilt"]
    assert order.get_record_values(0, "dbh_cm", "note", "lon") == [31.5, "a < b", None]

    run_gdal("ogr2ogr", "-f", "LIBKML", converted_path := tmp_path / "converted.kmz", path)
    assert order.import_file(converted_path.read_bytes()) == [
        *["duplicate"] * 3,
        "result_two_values",
        "duplicate",
    ]


def test_gcj02_positions_are_never_recorded(order):
    placemarks = "".join(
        f"<Placemark><name>{name}</name><OvCoordType>GCJ02</OvCoordType>"
        "<Point><coordinates>120.603,36.184,0</coordinates></Point></Placemark>"
        for name in ("1 已伐", "新发现")
    )
    content = f'<?xml version="1.0" encoding="GBK"?><kml><Folder>{placemarks}</Folder></kml>'.encode("gbk")
    assert order.import_file(content) == ["recorded", "result_new_tree_no_position"]
    assert order.get_record_values(0, "finding", "lon") == ["felled", None]


def test_gpx_with_edited_and_newly_marked_waypoints(order, scenario, tmp_path, run_gdal):
    lon, lat = round(scenario.trees[1]["lon"], 7), round(scenario.trees[1]["lat"] + 1e-4, 7)
    time_element = "<time>2026-03-04T07:30:00Z</time>"
    waypoints = "".join(
        f'<wpt lat="{lat + offset:.7f}" lon="{lon}">{time_element}<name>{name}</name></wpt>'
        for name, offset in {"002 FELLED": 0, "3 felled": 0.01, "Car park": 0, "New tree": 0}.items()
    )
    text = order.download_package("gpx").decode().replace("finding: </cmt>", "FINDING: FELLED</cmt>", 1)
    (path := tmp_path / "edited.gpx").write_text(text.replace("</gpx>", f"{waypoints}</gpx>"))
    run_gdal("ogr2ogr", converted_path := tmp_path / "converted.gpx", path, "waypoints")

    for file, status in ((converted_path, "recorded"), (path, "duplicate")):
        assert order.import_file(file.read_bytes()) == [
            status,
            *["empty"] * 4,
            status,
            "result_far_from_tree",
            "empty",
            status,
        ]
    assert order.get_record_values(0, "finding", "lon") == ["felled", None]
    assert order.get_record_values(1, "lon", "lat", "observed_at") == [lon, lat, "2026-03-04T07:30:00Z"]


def test_each_unusable_row_is_reported(order, scenario):
    expected_statuses = {
        "1,1,,felled,03/04/2026,": "cell_ambiguous_date",
        "1,1,,felled,2999-01-01,": "result_date_range",
        "1,1,,felled,,900": "result_value_range",
        "1,1,,felled,,31,5": "result_cell_count",
        "1,1,,felled,,12 kg": "cell_not_a_number",
        "1,1,,felled?,,": "cell_not_in_list",
        "1,1,,standing,,": "cell_not_in_list",
        "1,1,,new_tree,,": "result_new_tree_numbered",
        "1,1.5,,felled,,": "cell_not_an_integer",
        "1,1,999,felled,,": "result_id_mismatch",
        "1,5,,felled,,": "result_tree_not_in_order",
        "2,1,,felled,,": "result_other_order",
        "1,,,felled,,": "result_no_tree",
        "1,2,,felled,,": "result_rows_conflict",
        "1,2,,not_found,,": "result_rows_conflict",
        "1,7,,felled,,": "field_record_unconfirmed",
        "1,3,,felled,,12": "recorded",
        "1,3.0,,Felled,,12 in": "duplicate",
    }
    content = "\n".join(["Work order,Tree,ID,Result,Date,DBH (in)", *expected_statuses])
    assert dict(zip(expected_statuses, order.import_file(content), strict=True)) == expected_statuses
    assert scenario.list_states(order.url) == ["pending", "pending", "felled", "pending", "pending"]
    assert order.get_record_values(2, "dbh_cm") == [30.48]
    assert order.import_file(content, date_order="dmy")[0] == "recorded"
    assert order.get_record_values(0, "observed_at") == ["2026-04-03T04:00:00Z"]
    assert order.import_file("number,finding\n7,felled\n7,pine_wilt") == ["recorded"] * 2


def test_results_respect_phone_records_and_withdrawals(order, scenario):
    scenario.post_record(0, sample_id="S1", dbh_cm=30).raise_for_status()
    content = (
        "number,finding,observed_at,sample_id,lab_result\n1,felled,,S1,\n2,felled,2026-03-04,,\n3,felled,,,"
    )
    assert order.import_file(content) == ["duplicate", "recorded", "recorded"]

    scenario.post_record(1, "cleared", client=scenario.office).raise_for_status()
    assert order.import_file(content.replace("S1,", "S1,positive")) == ["recorded", "duplicate", "duplicate"]
    assert scenario.list_states(order.url) == ["felled", "pending", "felled", "pending", "pending"]


def test_unit_row_second_note_column_and_edited_state(order):
    content = "number|state|finding|dbh|note|Remarks\n|||(mm)||\n1|pending|felled|315|steep|wet\n2|Felled||||"
    assert order.import_file(content) == ["empty", "recorded", "result_in_state"]
    assert order.get_record_values(0, "dbh_cm", "note") == [31.5, "steep\nwet"]


def test_rework_dated_on_the_day_of_its_inspection_is_recorded(order, scenario, monkeypatch):
    scenario.post_record(0).raise_for_status()
    draw = scenario.office.post(f"{scenario.url}/acceptance-samples", json={"crew": "Crew A"}).json()
    body = {"result": "failed", "defect": "still_standing"}
    scenario.office.post(f"/inspections/{draw['inspections'][0]['id']}/result", json=body).raise_for_status()
    order.url = f"/work-orders/{scenario.crew.get('/work-orders').json()['items'][0]['id']}"
    # In this time zone the inspection was at about 18:00. The file is sent two days later.
    now = datetime.now(UTC)
    time_zone = f"Etc/GMT{(now.hour - 6) % 24 - 12:+d}"
    monkeypatch.setattr(service, "get_utc_now", lambda: now + timedelta(days=2))
    content = f"number,finding,date\n1,felled,{now.astimezone(ZoneInfo(time_zone)).date()}"
    assert order.import_file(content, time_zone=time_zone) == ["recorded"]
    assert scenario.list_states(order.url) == ["felled"]


def test_repeated_finding_is_recorded_if_another_lies_between(order, scenario):
    content = "number,finding,date\n" + "".join(
        f"7,{finding},2026-03-04 {hour}:00\n"
        for hour, finding in enumerate(("pine_wilt", "pine_wilt", "other_cause", "pine_wilt"), 9)
    )
    assert order.import_file(content) == ["recorded", "duplicate", "recorded", "recorded"]
    assert scenario.list_states(order.url)[-1] == "pine_wilt"


def test_result_for_a_merged_tree_goes_to_its_successor_once(order, scenario):
    scenario.survey.add_image([make_detection(28, 0.9)])
    scenario.survey.decide_cells([28], "confirmed")
    scenario.trees = scenario.survey.get_trees_by_cell()
    successor, merged_tree = scenario.trees[4], scenario.trees[28]
    order.url = scenario.create_order([4, 28])
    package = order.download_package("csv")
    body = {"tree_id": merged_tree["id"]}
    scenario.office.post(f"/trees/{successor['id']}/merge", json=body).raise_for_status()

    content = edit_csv(package, {tree["number"]: {"finding": "felled"} for tree in (successor, merged_tree)})
    assert order.import_file(content) == ["recorded", "duplicate"]
    assert order.get_record_values(4, "finding") == ["felled"]


def test_unusable_files_are_rejected_whole(order, scenario, monkeypatch):
    other_url = scenario.create_order([4])
    other_package = scenario.crew.get(f"{other_url}/exports/csv").content
    monkeypatch.setattr(rows, "MAX_ROW_COUNT", 10)
    for content, expected_error in {
        other_package + b",,1,,,,,,,,,,,felled": (422, "result_other_order"),
        "": (422, "results_no_header"),
        "number,status\n1,felled": (422, "results_no_header"),
        'number,finding,note\n1,felled,"open\n2,felled,': (422, "results_csv_invalid"),
        "number,finding\n" + "1,felled\n" * 11: (413, "results_too_many_rows"),
        '<!DOCTYPE gpx [<!ENTITY a "1">]><gpx><wpt><name>&a;</name></wpt></gpx>': (
            422,
            "results_xml_invalid",
        ),
        b"\xd0\xcf\x11\xe0\0\0\0\0": (422, "results_unknown_format"),
        order.download_package("xlsx")[:-100]: (422, "zip_invalid"),
        order.download_package("gpkg")[:5000]: (422, "geopackage_invalid"),
        build_zip({"xl/workbook.xml": "<"}): (422, "results_xlsx_invalid"),
        build_zip({"a.csv": "", "b.gpx": ""}): (422, "results_several_files"),
        build_zip({"doc.kml": " " * (readers.MAX_TEXT_BYTES + 1)}): (413, "results_too_large"),
    }.items():
        response = order.post_file(content)
        assert (response.status_code, get_error_code(response.json())) == expected_error

    content = "number,finding\n1,felled"
    assert order.post_file(content, client=scenario.other_crew).status_code == 404
    assert order.post_file(content, dryrun=True).status_code == 422
    assert order.post_file(content, time_zone="Mars/Olympus").status_code == 422
    files = {"file": ("results.csv", content)}
    assert (
        scenario.crew.post(f"{order.url}/results", files=files, data={"dry_run": "true"}).status_code == 422
    )
    assert scenario.list_states(order.url) == ["pending"] * 5

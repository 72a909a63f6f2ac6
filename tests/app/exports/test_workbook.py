import io
import zipfile

from openpyxl import load_workbook

from wiltwatch_app.exports.workbook import add_worksheet, create_workbook, serialize_workbook


def build_workbook_bytes(header, rows):
    workbook = create_workbook()
    add_worksheet(workbook, "trees", header, rows)
    return serialize_workbook(workbook)


def test_add_worksheet_stores_text_as_text():
    texts = ["=1+1", "#N/A", "+86", "@SUM(A1)", "007", "3-1", "<r>松</r>"]
    content = build_workbook_bytes(["=heading", "count"], [[text, 2.5] for text in texts])

    (worksheet,) = load_workbook(io.BytesIO(content))
    assert [(cell.value, cell.data_type) for cell in worksheet["A"]] == [
        (text, "s") for text in ["=heading", *texts]
    ]
    assert (worksheet["B2"].value, worksheet["B2"].data_type) == (2.5, "n")


def test_add_worksheet_replaces_control_characters_and_encodes_escape_sequences():
    content = build_workbook_bytes(["note"], [["a\x07b _x0041_"]])

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert any(b"a b _x005F_x0041_" in archive.read(name) for name in archive.namelist())

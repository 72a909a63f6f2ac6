"""The columns and value lists of a package, and the spellings that are accepted when it is read back."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

NEW_TREE = "new_tree"


class PackageTree(NamedTuple):
    """The columns that describe a tree. `work_order` identifies the order when the file comes back."""

    work_order: int
    id: int
    number: int
    task: str
    state: str
    compartment: str | None
    stage: str | None
    crown_area_m2: float | None
    lon: float | None
    lat: float | None
    accuracy_m: float | None
    rework_reason: str | None
    rework_note: str | None


# The columns that a crew fills in, with their labels. A crew's language is unknown, so labels have both.
RESULT_COLUMN_LABELS = {
    "finding": "Finding 结果",
    "observed_at": "Date 日期",
    "dbh_cm": "DBH 胸径 (cm)",
    "stump_height_cm": "Stump height 伐桩高度 (cm)",
    "treatment": "Treatment 处理方式",
    "sample_id": "Sample 样品编号",
    "lab_result": "Lab result 检测结果",
    "note": "Note 备注",
    "field_lon": "Field longitude 现场经度",
    "field_lat": "Field latitude 现场纬度",
    "field_accuracy_m": "Field accuracy 现场精度 (m)",
}
NUMERIC_RESULT_COLUMNS = ("dbh_cm", "stump_height_cm", "field_lon", "field_lat", "field_accuracy_m")
COLUMNS = (*PackageTree._fields, *RESULT_COLUMN_LABELS)

# By column and value: the Chinese label, followed by other accepted spellings. `_` stands for a space.
_VALUE_SPELLINGS = {
    "finding": {
        "felled": "已伐除 伐除 已伐 已采伐 已砍伐 砍伐 已除治 cut cut_down",
        "pine_wilt": "松材线虫病 松材线虫 疫木 pine_wilt_disease pwd",
        "other_cause": "其他原因 其它原因 another_cause",
        "not_found": "未找到 没找到 找不到 未发现",
        NEW_TREE: "新发现 新增 new",
    },
    "treatment": {
        "chipped": "粉碎 削片",
        "burned": "焚烧 烧毁 burnt",
        "fumigated": "熏蒸",
        "netted": "钢丝网罩 网罩",
        "buried": "深埋 掩埋",
        "removed": "运出处理 运出 清运",
        "other": "其他 其它",
    },
    "lab_result": {
        "pending": "等待结果 待检 送检",
        "positive": "阳性 检出松材线虫",
        "negative": "阴性 未检出松材线虫",
        "inconclusive": "无法判定",
    },
}
_HEADING_SPELLINGS = {
    "work_order": "work_order_id 工单 工单号",
    "id": "tree_id",
    "number": "tree tree_number tree_no 树号 编号",
    "lon": "longitude lng 经度",
    "lat": "latitude 纬度",
    "finding": "findings result 结果 处置结果",
    "observed_at": "date work_date observed 日期 作业日期 时间",
    "dbh_cm": "dbh diameter 胸径",
    "stump_height_cm": "stump_height stump 伐桩高度 伐桩高",
    "treatment": "处理方式 处理",
    "sample_id": "sample 样品编号 样品号",
    "lab_result": "检测结果",
    "note": "notes comment comments remark remarks 备注",
    "field_lon": "现场经度",
    "field_lat": "现场纬度",
    "field_accuracy_m": "field_accuracy 现场精度",
}

VALUE_LABELS = {
    column: {
        value: f"{value.replace('_', ' ').capitalize()} {spellings.split()[0]}"
        for value, spellings in spellings_by_value.items()
    }
    for column, spellings_by_value in _VALUE_SPELLINGS.items()
}


def normalize_spelling(text: str) -> str:
    """Return the letters and digits of `text`, case-folded."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def _index_spellings(
    names: Iterable[str], labels: Mapping[str, str], spellings: Mapping[str, str]
) -> dict[str, str]:
    return {
        normalize_spelling(spelling): name
        for name in names
        for spelling in (name, labels.get(name, name), *spellings.get(name, "").split())
    }


_COLUMNS_BY_SPELLING = _index_spellings(COLUMNS, RESULT_COLUMN_LABELS, _HEADING_SPELLINGS)
_VALUES_BY_SPELLING = {
    column: _index_spellings(spellings, VALUE_LABELS[column], spellings)
    for column, spellings in _VALUE_SPELLINGS.items()
}
_KEY_SPELLINGS = sorted({*COLUMNS, *" ".join(_HEADING_SPELLINGS.values()).split()}, key=len, reverse=True)
# The start of a "column: value" entry in the description of a placemark or waypoint.
ENTRY_KEY_PATTERN = re.compile(
    rf"(?<!\w)({'|'.join(_KEY_SPELLINGS).replace('_', '[ _]?')}) ?[:=\uff1a]", re.IGNORECASE
)


def find_column(heading: str) -> str | None:
    return _COLUMNS_BY_SPELLING.get(normalize_spelling(heading))


def find_value(column: str, text: str) -> str | None:
    """Return the entry of the value list of `column` that `text` spells. A question mark prevents a match."""
    if re.search("[?\N{FULLWIDTH QUESTION MARK}]", text):
        return None
    return _VALUES_BY_SPELLING[column].get(normalize_spelling(text))

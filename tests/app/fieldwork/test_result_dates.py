from datetime import UTC, date, datetime

import pytest

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.fieldwork.results.dates import DateOrder, infer_date_orders, parse_date

TODAY = date(2026, 12, 1)


def parse_column(*texts):
    return [parse_date(text, infer_date_orders(texts, TODAY), TODAY) for text in texts]


def test_parse_date_reads_each_unambiguous_spelling():
    spellings = [
        *("2026-03-04", "2026/3/4", "2026.3.4", "2026. 3. 4.", "20260304", "04.03.2026", "4.3.26", "46085"),
        *("2026年3月4日", "26年3月4号", "2026年3月4日 星期三", "4. März 2026", "4 de março de 2026"),
        *("4 March 2026", "04-Mar-26", "March 4th, 2026", "Wednesday, March 4, 2026"),
        *("2026-03-04 00:00:00", "2026-03-04T00:00:00.000"),
    ]
    assert {text: parse_column(text)[0] for text in spellings} == dict.fromkeys(spellings, date(2026, 3, 4))


def test_parse_date_reads_times_and_offsets():
    spellings = [
        "2026/3/4 15:30",
        "Mar 4, 2026 3:30 PM",
        "2026年3月4日 下午3:30",
        "2026年3月4日15时30分",
        "46085.6458333333",
    ]
    assert {value.isoformat() for value in parse_column(*spellings)} == {"2026-03-04T15:30:00"}
    aware_spellings = [
        "2026-03-04T07:30:00.000Z",
        "2026/03/04 15:30:00+08",
        "2026-03-04 15:30 GMT+8",
        "2026-03-04T04:00-03:30",
    ]
    assert set(parse_column(*aware_spellings)) == {datetime(2026, 3, 4, 7, 30, tzinfo=UTC)}


def test_other_rows_settle_the_order():
    assert parse_column("03/04/2026", "13/04/2026")[0] == date(2026, 4, 3)
    assert parse_column("03/04/2026", "4/13/26")[0] == date(2026, 3, 4)
    assert parse_date("03/04/2026", {DateOrder.DMY}, TODAY) == date(2026, 4, 3)


@pytest.mark.parametrize(
    "texts",
    [
        ["03/04/2026"],
        ["3-4-26 10:00", "5/5/26"],
        ["26/03/25"],
        ["03/04/2026", "13/04/2026", "04/14/2026"],
        ["03/04/2026", "2026-04-13", "13 April 2026", "13.04.2026"],
    ],
)
def test_parse_date_rejects_ambiguous_dates(texts):
    with pytest.raises(InvalidInputError) as raised:
        parse_column(*texts)
    assert raised.value.code == "cell_ambiguous_date"


def test_parse_date_rejects_incomplete_and_impossible_dates():
    for text in (
        "3/4",
        "3月4日",
        "March 2026",
        "2026-02-30",
        "2026-03-04 25:00",
        "2026-03-04 10:00 CST",
        "today",
        "7",
    ):
        with pytest.raises(InvalidInputError, match="not a date"):
            parse_column(text)

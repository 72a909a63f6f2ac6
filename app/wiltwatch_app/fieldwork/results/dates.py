"""Parses the dates that people type and spreadsheets save. An ambiguous date is an error."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from enum import StrEnum

from babel.dates import get_day_names, get_month_names
from openpyxl.utils.datetime import from_excel

from wiltwatch_app.core.errors import InvalidInputError


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


_MONTHS_BY_NAME = {
    name.lower().rstrip("."): number
    for locale in ("fr", "es", "pt", "de", "en_GB", "en")
    for width in ("wide", "abbreviated")
    for number, name in get_month_names(width, locale=locale).items()
}
_WEEKDAYS = "|".join(
    [*get_day_names("wide", locale="en").values(), *get_day_names("abbreviated", locale="en").values()]
)
_IGNORED_WORD_PATTERN = re.compile(
    rf"\b(?:{_WEEKDAYS}|of|de|at)\b|(?<=\d)(?:st|nd|rd|th)\b|(?:星期|周).|[年月日号년월일]", re.IGNORECASE
)
_TIME_PATTERN = re.compile(
    r"(?:(?<=\d)t|(?<!\d))(?P<chinese_period>上午|下午)?\s*(?P<hour>\d{1,2})[:时点](?P<minute>\d{2})分?"
    r"(?::?(?P<second>\d{2})(?:[.,]\d+)?秒?)?\s*(?:(?P<period>[ap])\.?m\.?)?\s*(?P<utc>z|utc|gmt)?\s*"
    r"(?:(?P<sign>[+-])(?P<offset_hours>\d{1,2}):?(?P<offset_minutes>\d{2})?)?$"
)
_EXCEL_SERIAL_PATTERN = re.compile(r"[45]\d{4}([.,]\d+)?")
_MAX_DATE_LENGTH = 60


def infer_date_orders(texts: Iterable[str], today: date) -> set[DateOrder]:
    """Return the orders that fit every date such as 13/01/2027 among `texts`."""
    orders = set(DateOrder)
    for text in texts:
        # A month's name, a leading year or a dotted date does not show how the others are written.
        if re.match(r"\d\d?[/-]\d\d?[/-]", text):
            orders &= set(_list_readings(text, today)) or orders
    return orders


def parse_date(text: str, orders: set[DateOrder], today: date) -> date | datetime:
    """Return the date or time in `text`. `orders` applies only if several readings are valid.

    Raises `InvalidInputError` with a message that completes the sentence "the value ...".
    """
    readings = _list_readings(text, today)
    if not readings:
        raise InvalidInputError("cell_not_a_date", t"is not a date: write it as {today}")
    values = {value for order, value in readings.items() if order in orders} or set(readings.values())
    if len(values) > 1:
        earliest, latest = f"{min(values):%Y-%m-%d}", f"{max(values):%Y-%m-%d}"
        raise InvalidInputError(
            "cell_ambiguous_date",
            t"could be {earliest} or {latest}: write the year first, or set date_order",
        )
    return values.pop()


def _list_readings(text: str, today: date) -> dict[DateOrder, date | datetime]:
    if len(text) > _MAX_DATE_LENGTH:
        return {}
    if _EXCEL_SERIAL_PATTERN.fullmatch(text):
        value = from_excel(float(text.replace(",", ".")))
        return {DateOrder.YMD: value.date() if value.time() == time.min else value}
    text = text.lower()
    time_match = _TIME_PATTERN.search(text)
    date_text = text[: time_match.start()] if time_match else text
    readings: dict[DateOrder, date | datetime] = {}
    tokens = _split_date(date_text)
    for order in _list_possible_orders(date_text, tokens):
        with suppress(ValueError):
            day = _build_date(dict(zip(order.value, tokens, strict=True)), today)
            time_of_day = _build_time(time_match) if time_match else time.min
            # Spreadsheets and GIS programs append midnight to a date that has no time.
            is_date_only = time_of_day.tzinfo is None and time_of_day == time.min
            readings[order] = day if is_date_only else datetime.combine(day, time_of_day)
    return readings


def _split_date(date_text: str) -> list[str]:
    if compact_match := re.fullmatch(r"(20\d\d)(\d\d)(\d\d)", date_text.strip()):
        return list(compact_match.groups())
    return re.findall(r"\d+|[^\W\d_]+", _IGNORED_WORD_PATTERN.sub(" ", date_text))


def _list_possible_orders(date_text: str, tokens: list[str]) -> list[DateOrder]:
    if re.search("[年년]", date_text):
        return [DateOrder.YMD]
    # No spreadsheet locale writes the month first with dots.
    if date_text.count(".") >= 2 and all(token.isdigit() for token in tokens):
        return [DateOrder.DMY, DateOrder.YMD]
    # Excel's default format for a date with a month's name is 08-Jan-27.
    if any(token.isalpha() for token in tokens) and len(tokens[0]) != 4:
        return [DateOrder.DMY, DateOrder.MDY]
    return list(DateOrder)


def _build_date(parts: dict[str, str], today: date) -> date:
    """Return the date for the `parts` y, m and d. A two-digit year must be this year or the last."""
    year = int(parts["y"]) + (2000 if len(parts["y"]) == 2 else 0)
    is_year = len(parts["y"]) == 4 or today.year - 1 <= year <= today.year
    if not is_year or len(parts["d"]) > 2 or (parts["m"].isdigit() and len(parts["m"]) > 2):
        raise ValueError(parts)
    return date(year, _MONTHS_BY_NAME.get(parts["m"]) or int(parts["m"]), int(parts["d"]))


def _build_time(match: re.Match[str]) -> time:
    hour = int(match["hour"])
    if hour <= 12 and (period := match["period"] or match["chinese_period"]):
        hour = hour % 12 + (12 if period in ("p", "下午") else 0)
    offset = timedelta(hours=int(match["offset_hours"] or 0), minutes=int(match["offset_minutes"] or 0))
    zone = timezone(-offset if match["sign"] == "-" else offset) if match["utc"] or match["sign"] else None
    return time(hour, int(match["minute"]), int(match["second"] or 0), tzinfo=zone)

"""Compartment attributes: the columns of a boundary file, as JSON scalars."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

type AttributeValue = str | int | float | bool
type Attributes = dict[str, AttributeValue]

_VALUE_SEPARATOR = "; "
# JavaScript and spreadsheets round integers with more than 15 digits, such as land parcel codes.
_MAX_EXACT_INTEGER = 10**15 - 1


def build_attributes(columns: Mapping[str, Sequence[object]], feature_indices: Sequence[int]) -> Attributes:
    """Return the non-empty attributes of the compartment that is made of the features at `feature_indices`.

    Where the features differ, the value is a text that lists each distinct value.
    """
    attributes: Attributes = {}
    for name, column in columns.items():
        values = dict.fromkeys(_convert_value(column[index]) for index in feature_indices)
        if present_values := [value for value in values if value != ""]:
            attributes[_replace_surrogates(name)] = (
                present_values[0]
                if len(present_values) == 1
                else _VALUE_SEPARATOR.join(map(str, present_values))
            )
    return attributes


def list_attribute_names(attribute_sets: Iterable[Attributes | None]) -> list[str]:
    """Return the distinct names in `attribute_sets`, in order of first occurrence."""
    return list(dict.fromkeys(name for attributes in attribute_sets for name in attributes or ()))


def _convert_value(value: object) -> AttributeValue:
    """Return `value` as a JSON scalar. A missing value becomes the empty string."""
    match value:
        case None:
            return ""
        case int():
            return value if abs(value) <= _MAX_EXACT_INTEGER else str(value)
        case float() if value.is_integer():
            # pyogrio reads an integer column that has a null as floats.
            return _convert_value(int(value))
        case float():
            return value if math.isfinite(value) else ""
        case bytes():
            return value.hex()
        case list() | dict():
            return _replace_surrogates(json.dumps(value, ensure_ascii=False))
    return _replace_surrogates(str(value).strip())


def _replace_surrogates(text: str) -> str:
    """JSON can spell a lone surrogate, which UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()

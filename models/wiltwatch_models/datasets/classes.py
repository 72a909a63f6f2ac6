"""The user's explicit mapping from a data set's class names to Wiltwatch labels. Nothing is inferred."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from wiltwatch_models.core.detection import LABELS
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message

TargetLabel = Literal["diseased", "lookalike", "ignore"]
IGNORE = "ignore"

_MAX_LISTED_NAMES = 100


def normalize_class_name(text: str) -> str:
    """Normalize Unicode (NFC) and whitespace, so that visually identical names compare equal."""
    return " ".join(unicodedata.normalize("NFC", text).encode(errors="replace").decode().split())


def parse_classes(pairs: Iterable[str]) -> dict[str, str]:
    """Parse the NAME=MEANING values of `--class` into a mapping."""
    classes: dict[str, str] = {}
    for pair in pairs:
        name, _, target_label = (normalize_class_name(part) for part in pair.rpartition("="))
        if not name or target_label not in get_args(TargetLabel):
            raise ModelError(
                "class_mapping_invalid",
                t"--class is {pair!r}, but must be NAME=diseased, NAME=lookalike or NAME=ignore.",
            )
        if classes.setdefault(name, target_label) != target_label:
            raise ModelError("class_mapping_conflict", t"--class gives {name!r} two meanings.")
    return classes


def resolve_class_mapping(
    class_names: Iterable[str], user_mapping: Mapping[str, str], title: str
) -> dict[str, str]:
    """Return the target label of each of `class_names`. Wiltwatch's own need no `user_mapping` entry."""
    class_mapping = {label: label for label in LABELS} | {
        normalize_class_name(name): target_label for name, target_label in user_mapping.items()
    }
    names = sorted(class_names)
    if unmapped_names := [name for name in names if name not in class_mapping]:
        class_names = _format_names(names)
        unmapped_class_names = _format_names(unmapped_names)
        example = unmapped_names[0][:80] + "=diseased"
        raise ModelError(
            "class_meaning_missing",
            t"{title} has the classes {class_names}, and no meaning is given for {unmapped_class_names}. "
            t"Map each to diseased, lookalike or ignore, as in: --class {example!r}",
        )
    return {name: class_mapping[name] for name in names}


def _format_names(names: list[str]) -> str:
    listed_names = ", ".join(repr(name[:80]) for name in names[:_MAX_LISTED_NAMES])
    if (omitted_count := len(names) - _MAX_LISTED_NAMES) > 0:
        return Message("names_truncated", t"{listed_names} and {omitted_count:,} more")
    return listed_names

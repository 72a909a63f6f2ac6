"""Normalization and validation of user-supplied text before it is stored or compared."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_models.core.messages import Message

MAX_NAME_LENGTH = 200


def normalize_name(text: str, field_label: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `text` in NFC with whitespace collapsed, after checking its length and characters.

    NFC makes visually identical names equal: macOS, for example, sends accents as combining characters.
    `field_label` is the subject of the error message.
    """
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not 0 < len(name) <= max_length:
        raise InvalidInputError("name_length", t"{field_label} must have 1 to {max_length} characters.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InvalidInputError(
            "name_control_characters", t"{field_label} must not contain control characters."
        )
    return name


def _reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(Message("text_contains_nul", t"must not contain a NUL character"))
    return text


# Free text in a request. PostgreSQL cannot store NUL.
Text = Annotated[str, Field(max_length=2000), AfterValidator(_reject_nul)]

"""Decoding of text files in the encodings that editors and spreadsheets use."""

from bs4 import UnicodeDammit

# Encodings that Windows programs use without a byte order mark. The first that decodes is used, since a
# numeric table has too few words for statistical detection.
_ENCODINGS = ["utf-8", "gb18030", "cp1252"]


def decode_text(content: bytes) -> str | None:
    """Decode `content`, or return None if it is not text."""
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup if content else ""
    return None if text is None or "\0" in text else text

"""Identification of the red, green and blue bands from band names."""

import re
from collections.abc import Sequence

from wiltwatch_app.core.errors import InvalidInputError

# Tested in order, since "red edge" and "infrared" contain "red".
_NAME_PATTERNS = {
    "invisible": re.compile(r"edge|infra|[红紅][外边邊]|coastal|\b(n?ir|re|swir|uv)\b"),
    "red": re.compile(r"\b(r|red)\b|[红紅]"),
    "green": re.compile(r"\b(g|green)\b|[绿綠]"),
    "blue": re.compile(r"\b(b|blue)\b|[蓝藍]"),
}
_WAVELENGTH_RANGES_NM = {"blue": (450, 500), "green": (500, 590), "red": (620, 700), "invisible": (700, 2500)}
_WAVELENGTH_PATTERN = re.compile(r"(?<![\d.])(\d{3,4})(?:\.\d+)?\s*(?:nm|nanomet)|^(\d{3})$")
# As in the file names of DJI's Mavic 3 Multispectral, and of Parrot's Sequoia.
_BAND_FILE_NAME_PATTERN = re.compile(r"_(MS_(G|R|RE|NIR)|\d{4}_(GRE|RED|REG|NIR))\.tiff?$", re.IGNORECASE)


def _classify_band(band_name: str | None) -> str | None:
    """Return a key of `_NAME_PATTERNS` for a name such as "Red (668 nm)", or None for one such as "B2"."""
    text = (band_name or "").lower().strip()
    words = re.sub(r"\b[rgb]\d{1,2}\b|[\d_]+|nm\b", " ", text)
    if colour := next((colour for colour, pattern in _NAME_PATTERNS.items() if pattern.search(words)), None):
        return colour
    match = _WAVELENGTH_PATTERN.search(text)
    wavelength_nm = int(match[1] or match[2]) if match else 0
    return next(
        (colour for colour, (low, high) in _WAVELENGTH_RANGES_NM.items() if low <= wavelength_nm < high), None
    )


def find_named_rgb_bands(name: str, band_names: Sequence[str | None]) -> list[int] | None:
    """Return the 1-based red, green and blue band numbers, or None if `band_names` do not decide them.

    Raises `InvalidInputError`, citing the file `name`, if the names show that a colour is missing.
    """
    colours = [_classify_band(band_name) for band_name in band_names]
    missing_colours = [colour for colour in ("red", "green", "blue") if colour not in colours]
    if not missing_colours:
        return [colours.index(colour) + 1 for colour in ("red", "green", "blue")]
    # Three unnamed bands may hold the colours, as when only a fourth band is named "NIR".
    if not any(colours[:3]):
        return None
    stated_bands = [band_name for band_name in band_names if band_name]
    if missing_colours == ["blue"]:
        raise InvalidInputError(
            "image_no_blue_band",
            t"{name} has no blue band, only {stated_bands}. Crowns are found by their colour, so send the "
            t"RGB image.",
        )
    raise InvalidInputError(
        "image_bands_not_rgb",
        t"{name} lacks a red, green or blue band: it has {stated_bands}. Send the RGB image.",
    )


def is_spectral_band(name: str, band_names: Sequence[str | None]) -> bool:
    """Return whether the one-band file `name` is part of a multispectral capture."""
    return bool(_BAND_FILE_NAME_PATTERN.search(name)) or any(map(_classify_band, band_names))

"""The kinds of file that a job accepts."""

from enum import StrEnum


class FileKind(StrEnum):
    IMAGE = "image"
    WORLD_FILE = "world_file"
    POSITIONS = "positions"
    ELEVATION = "elevation"
    SPECTRAL_BAND = "spectral_band"

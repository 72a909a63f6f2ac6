"""File name suffixes and matching keys. No heavy imports, since the ground-station client uses them."""

import unicodedata
from pathlib import PurePosixPath

IMAGE_SUFFIXES = {
    ".jpg": ".jpg",
    ".jpeg": ".jpg",
    ".mpo": ".jpg",
    ".png": ".png",
    ".tif": ".tif",
    ".tiff": ".tif",
}
WORLD_SUFFIXES = {
    **dict.fromkeys((".tfw", ".tifw", ".tiffw"), ".tif"),
    **dict.fromkeys((".jgw", ".jpgw", ".jpegw"), ".jpg"),
    **dict.fromkeys((".pgw", ".pngw"), ".png"),
    ".wld": "",
}
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".pos")


def get_image_keys(name: str) -> tuple[str, str]:
    """Return the keys by which a sidecar may refer to the image `name`: with and without its suffix.

    Directories and case are ignored.
    """
    path = PurePosixPath(unicodedata.normalize("NFKC", name).replace("\\", "/").casefold())
    if path.suffix not in IMAGE_SUFFIXES:
        return path.name, path.name
    return path.stem + IMAGE_SUFFIXES[path.suffix], path.stem


def get_world_file_key(name: str) -> str:
    """Return the key of the image that the world file `name` refers to."""
    file = PurePosixPath(name)
    return get_image_keys(get_image_keys(file.stem)[1] + WORLD_SUFFIXES[file.suffix.lower()])[0]

"""Boundaries in a zipped Shapefile."""

import codecs
import re
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from wiltwatch_app.compartments.boundaries.layer import (
    MAX_COMPARTMENTS,
    Layer,
    check_feature_count,
    choose_layer,
    parse_wkb_geometries,
)
from wiltwatch_app.core.errors import InvalidInputError, TooLargeError
from wiltwatch_app.core.model_errors import translate_model_errors
from wiltwatch_models.core.untrusted_zip import InvalidZipError, UntrustedZip

MAGIC = b"PK"
MAX_ZIP_FILES = 200
MAX_UNZIPPED_BYTES = 300_000_000

_SHAPEFILE_MAGIC = (9994).to_bytes(4)
_REQUIRED_SUFFIXES = (".shp", ".shx", ".dbf")
_DBF_LANGUAGE = slice(29, 30)
# The language driver ids for "none" and "system code page": Chinese software writes either with GBK text.
_NO_LANGUAGE = (b"\x00", b"\x57")
# GDAL knows fewer encodings than Python and replaces invalid bytes, so Python decodes the text.
_BYTE_PRESERVING_ENCODING = "ISO-8859-1"


class _Codec(NamedTuple):
    name: str
    is_stated: bool


def read_shapefile(content: bytes, layer: str | None, encoding: str | None) -> Layer:
    # Imported on use, to keep it out of an idle server's memory.
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    with translate_model_errors():
        try:
            components = _extract_components(content, layer)
        except InvalidZipError:
            raise InvalidInputError(
                "boundaries_invalid_zip", t"It is not a zip that can be opened."
            ) from None
    if not components[".shp"].startswith(_SHAPEFILE_MAGIC):
        raise InvalidInputError("shapefile_invalid", t"The .shp file in it is not a Shapefile.")
    codec = _resolve_codec(encoding, components)
    with TemporaryDirectory() as directory:
        path = Path(directory, "layer.shp")
        for suffix in _REQUIRED_SUFFIXES:
            path.with_suffix(suffix).write_bytes(components[suffix])
        try:
            meta, _, blobs, values = pyogrio.raw.read(
                path,
                encoding=codec and _BYTE_PRESERVING_ENCODING,
                force_2d=True,
                max_features=MAX_COMPARTMENTS + 1,
            )
        except DataSourceError, DataLayerError:
            raise InvalidInputError(
                "shapefile_damaged", t"The Shapefile in it is damaged. Export it again."
            ) from None
        except UnicodeDecodeError, LookupError:
            raise _make_encoding_error("UTF-8") from None
    check_feature_count(len(blobs))
    columns: dict[str, Sequence[object]] = {
        str(_decode_value(name, codec)): [_decode_value(value, codec) for value in column.tolist()]
        for name, column in zip(meta["fields"], values, strict=True)
    }
    return Layer(
        parse_wkb_geometries(blobs),
        columns,
        components.get(".prj", b"").decode("utf-8-sig", "replace").strip() or None,
    )


def _resolve_codec(encoding: str | None, components: dict[str, bytes]) -> _Codec | None:
    """Return the codec of the attribute text, or None if the .dbf header names one, which GDAL applies."""
    if encoding:
        if codec_name := _find_codec_name(encoding):
            return _Codec(codec_name, is_stated=True)
        raise InvalidInputError(
            "encoding_unknown",
            t"The encoding {encoding!r} is unknown. Give one such as UTF-8, GBK or CP1250.",
        )
    if codec_name := _find_codec_name(components.get(".cpg", b"")[:100].decode("utf-8-sig", "replace")):
        return _Codec(codec_name, is_stated=True)
    has_language = ".cpg" not in components and components[".dbf"][_DBF_LANGUAGE] not in _NO_LANGUAGE
    return None if has_language else _Codec("UTF-8", is_stated=False)


def _find_codec_name(label: str) -> str | None:
    """Return Python's name for `label`, which may be a code page as ArcGIS writes it: "ANSI 936", "88591"."""
    if code_page := re.fullmatch(r"\s*(?:ANSI|OEM|ISO)?\s*(\d+)\s*", label, re.IGNORECASE):
        label = re.sub("^cp8859", "iso8859-", f"cp{code_page[1]}")
    # These names mean the code page of the machine that wrote the file, but Python reads them as its own.
    if label.strip().lower() in ("ansi", "oem", "mbcs", "dbcs"):
        return None
    try:
        name = codecs.lookup(label.strip()).name
        # A .dbf file is padded with ASCII spaces.
        return {"gb2312": "gbk"}.get(name, name) if b" ".decode(name) == " " else None
    except LookupError, ValueError:
        return None


def _decode_value(value: object, codec: _Codec | None) -> object:
    if codec is None or not isinstance(value, str) or value.isascii():
        return value
    decoder = codecs.getincrementaldecoder(codec.name)()
    try:
        # A field's width can cut its last character short. With an unstated codec, that may be a wrong guess.
        return decoder.decode(value.encode(_BYTE_PRESERVING_ENCODING), final=not codec.is_stated)
    except UnicodeError:
        raise _make_encoding_error(codec.name) from None


def _make_encoding_error(encoding: str) -> InvalidInputError:
    return InvalidInputError(
        "shapefile_encoding",
        t"Its text is not {encoding}. Choose its encoding: Chinese Shapefiles mostly use GBK.",
    )


def _extract_components(content: bytes, layer_name: str | None) -> dict[str, bytes]:
    """Return one Shapefile's component files by suffix. Member names are never used as paths."""
    with closing(UntrustedZip(content, "The zip", MAX_ZIP_FILES)) as archive:
        if archive.unzipped_bytes > MAX_UNZIPPED_BYTES:
            raise TooLargeError(
                "boundaries_zip_too_large", t"It unzips to more than {MAX_UNZIPPED_BYTES:,} bytes."
            )
        layers: dict[str, dict[str, zipfile.ZipInfo]] = {}
        for member_name, member in archive.members:
            path = PurePosixPath(member_name)
            if path.suffix.lower() in (*_REQUIRED_SUFFIXES, ".prj", ".cpg") and not path.name.startswith(
                "._"
            ):
                layers.setdefault(str(path.with_suffix("")), {})[path.suffix.lower()] = member
        name = choose_layer(
            sorted(name for name, components in layers.items() if ".shp" in components), layer_name
        )
        if missing := [suffix for suffix in _REQUIRED_SUFFIXES if suffix not in layers[name]]:
            file_name = name + missing[0]
            raise InvalidInputError(
                "shapefile_incomplete", t"It lacks {file_name}. Zip all the files of the Shapefile."
            )
        return {suffix: b"".join(archive.iter_chunks(member)) for suffix, member in layers[name].items()}

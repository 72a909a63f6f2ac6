"""Parsing the tus headers Upload-Metadata and Upload-Checksum."""

import base64
import difflib
import hashlib
import re
from pathlib import Path

from wiltwatch_app import surveys
from wiltwatch_app.core.errors import ChecksumError, InvalidInputError, WiltwatchError
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.jobs.uploads.store import UploadInfo

CHECKSUM_ALGORITHMS = ("sha1", "sha256", "md5")
SHA256_PATTERN = "[0-9a-f]{64}"
_OPTION_KEYS = ("survey", "gsd", "crs", "hold", "sha256")


def parse_upload_info(size_bytes: int, metadata: str) -> UploadInfo:
    """Parse the Upload-Metadata header `metadata`.

    tus clients add keys of their own, so an unknown key is an error only if it resembles one of ours.
    """
    values = _decode_metadata(metadata)
    for key in values.keys() - set(_OPTION_KEYS):
        for known_key in difflib.get_close_matches(key.lower(), _OPTION_KEYS, n=1, cutoff=0.75):
            raise InvalidInputError(
                "upload_metadata_misspelled",
                t"Upload-Metadata has no key {key[:40]!r}. Did you mean {known_key!r}?",
            )
    # tus does not standardize this key, and clients use either one.
    name = values.get("filename") or values.get("name")
    if not name:
        raise InvalidInputError(
            "upload_no_filename", t"Upload-Metadata has no 'filename'. Send the file's name under that key."
        )
    sha256 = values.get("sha256", "").lower() or None
    if sha256 and not re.fullmatch(SHA256_PATTERN, sha256):
        raise InvalidInputError(
            "upload_sha256_invalid", t"'sha256' in Upload-Metadata must be 64 hexadecimal digits."
        )
    hold = values.get("hold", "false").lower() not in ("false", "0")
    if hold and not sha256:
        raise InvalidInputError(
            "upload_hold_needs_sha256",
            t"A held upload needs 'sha256' in Upload-Metadata, by which a job names it.",
        )
    return UploadInfo(
        name=job_service.sanitize_file_name(name),
        size_bytes=size_bytes,
        metadata=metadata,
        claimed_sha256=sha256,
        hold=hold,
        survey=surveys.normalize_survey_name(text) if (text := values.get("survey")) else None,
        gsd_m=job_service.parse_gsd(text) if (text := values.get("gsd")) else None,
        crs=job_service.parse_crs(text) if (text := values.get("crs")) else None,
    )


def _decode_metadata(metadata: str) -> dict[str, str]:
    values = {}
    for pair in filter(str.strip, metadata.split(",")):
        key, _, encoded = pair.strip().partition(" ")
        try:
            values[key] = base64.b64decode(encoded, validate=True).decode().strip()
        except ValueError:
            raise InvalidInputError(
                "upload_metadata_encoding", t"{key[:40]!r} in Upload-Metadata is not UTF-8 text in Base64."
            ) from None
    return values


class ChunkChecksum:
    """Upload-Checksum, which covers the body of one request."""

    def __init__(self, header: str) -> None:
        algorithm, _, self._expected_digest = header.strip().partition(" ")
        if algorithm not in CHECKSUM_ALGORITHMS:
            algorithms = list(CHECKSUM_ALGORITHMS)
            raise WiltwatchError(
                "upload_checksum_algorithm", t"Upload-Checksum must use one of {algorithms}."
            )
        self._hash = hashlib.new(algorithm, usedforsecurity=False)

    def verify_file(self, path: Path) -> None:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: self._hash)
        if base64.b64encode(self._hash.digest()).decode() != self._expected_digest:
            raise ChecksumError(
                "upload_chunk_checksum", t"This chunk does not match its Upload-Checksum. Send it again."
            )

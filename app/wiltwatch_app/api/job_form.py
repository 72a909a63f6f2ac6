"""Streaming parser for the multipart form of POST /jobs. Files are written to disk once, without spooling."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from wiltwatch_app import surveys
from wiltwatch_app.api.request_body import stream_body
from wiltwatch_app.core.errors import InvalidInputError, TooLargeError, UnsupportedMediaError
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.storage import IncomingFile, StagedFile, Storage, fsync_paths
from wiltwatch_models.core.atomic_write import fsync_file

FILE_FIELDS = ("files", "elevation")
TEXT_FIELD_PARSERS: dict[str, Callable[[str], Any]] = {
    "survey": surveys.normalize_survey_name,
    "gsd": job_service.parse_gsd,
    "crs": job_service.parse_crs,
}
MAX_TEXT_BYTES = 10_000


async def read_submission(
    request: Request, storage: Storage, staging_directory: Path, idempotency_key: str | None
) -> job_service.Submission:
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise UnsupportedMediaError(
            "job_form_media_type", t"Send the job as multipart/form-data, as in: curl -F files=@photo.jpg"
        )

    form = _FormReader(storage, staging_directory)
    try:
        parser = form.create_parser(options[b"boundary"])
        await stream_body(request, storage, storage.settings.max_job_bytes, parser.write)
    except FormParserError as error:
        raise InvalidInputError(
            "job_form_invalid", t"The body is not valid multipart/form-data: {error}"
        ) from None
    finally:
        if form.file:
            form.file.abort_write()
    if not form.is_complete:
        raise InvalidInputError(
            "job_form_truncated",
            t"The body ends before its last boundary, so nothing was stored. Send it again.",
        )
    paths = [file.path for files in form.files.values() for file in files]
    await run_in_threadpool(fsync_paths, fsync_file, paths)
    return job_service.Submission(
        files=form.files["files"],
        elevation=form.files["elevation"],
        survey=form.values.get("survey"),
        gsd_m=form.values.get("gsd"),
        crs=form.values.get("crs"),
        idempotency_key=idempotency_key,
    )


class _FormReader:
    """The multipart parser's callbacks, and the parsed files and field values."""

    def __init__(self, storage: Storage, staging_directory: Path) -> None:
        self.files: dict[str, list[StagedFile]] = {field: [] for field in FILE_FIELDS}
        self.values: dict[str, Any] = {}
        self.file: IncomingFile | None = None
        self.is_complete = False
        self._storage = storage
        self._staging_directory = staging_directory
        self._part_count = 0
        self._header_name = bytearray()
        self._header_value = bytearray()
        self._disposition = b""
        self._field = ""
        self._text = bytearray()

    def create_parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_data,
                "on_part_end": self._end_part,
                "on_end": self._end_form,
            },
        )

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = bytes(self._header_value)
        self._header_name.clear()
        self._header_value.clear()

    def _begin_part(self) -> None:
        _, options = parse_options_header(self._disposition)
        self._disposition = b""
        self._text.clear()
        self._field = options.get(b"name", b"").decode(errors="replace")
        self._part_count += 1
        job_service.check_file_count(self._storage.settings, self._part_count - len(TEXT_FIELD_PARSERS))
        if self._field not in (*FILE_FIELDS, *TEXT_FIELD_PARSERS):
            field_names = ", ".join((*FILE_FIELDS, *TEXT_FIELD_PARSERS))
            raise InvalidInputError(
                "job_form_unknown_field",
                t"A job has no field {self._field[:40]!r}. Its fields are {field_names}.",
            )
        if self._field in FILE_FIELDS and (name := options.get(b"filename")):
            self.file = IncomingFile(
                self._storage,
                self._staging_directory,
                job_service.sanitize_file_name(name.decode(errors="replace")),
            )

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self.file:
            self.file.write_chunk(memoryview(data)[start:end])
        elif self._field in FILE_FIELDS:
            # A part with no file name and no data is a browser's empty file input, and is ignored.
            raise InvalidInputError(
                "job_form_no_file_name",
                t"A part of '{self._field}' has no file name. With curl, use files=@photo.jpg.",
            )
        else:
            self._text += data[start:end]
            if len(self._text) > MAX_TEXT_BYTES:
                raise TooLargeError(
                    "job_form_field_too_large",
                    t"'{self._field}' is over the limit of {MAX_TEXT_BYTES:,} bytes.",
                )

    def _end_part(self) -> None:
        if self.file:
            self.files[self._field].append(self.file.close())
            self.file = None
            return
        try:
            text = self._text.decode().strip()
        except UnicodeDecodeError:
            raise InvalidInputError(
                "job_form_field_encoding", t"'{self._field}' is not UTF-8 text. Send it as UTF-8."
            ) from None
        if text:
            value = TEXT_FIELD_PARSERS[self._field](text)
            if self.values.setdefault(self._field, value) != value:
                raise InvalidInputError(
                    "job_form_field_repeated", t"'{self._field}' is given twice, with different values."
                )

    def _end_form(self) -> None:
        self.is_complete = True

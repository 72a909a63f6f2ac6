"""Size-limited access to the files of a directory or zip. Member names are never used as filesystem paths."""

import os
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path, PurePosixPath

from wiltwatch_models.core.directory_walk import is_hidden_name, walk_files
from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.text_encoding import decode_text
from wiltwatch_models.core.untrusted_zip import (
    InvalidZipError,
    UntrustedZip,
    make_file_count_error,
    make_read_error,
)

MAX_FILES = 200_000
MAX_TEXT_BYTES = 20_000_000
# Photos barely compress, and XML compresses about 20:1.
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 200_000_000

_CHUNK_BYTES = 2**20

RelativePath = PurePosixPath
_Source = Path | zipfile.ZipInfo


class FileCollection:
    """The files of a directory or a zip. `names` excludes hidden files and macOS metadata."""

    def __init__(self, path: Path, title: str) -> None:
        self.title = title
        self._sources: dict[RelativePath, _Source] = {}
        with ExitStack() as exit_stack:
            entries = self._walk_directory(path) if path.is_dir() else self._open_zip(path, exit_stack)
            for raw_name, source in entries:
                name = sanitize_path(raw_name)
                if not name.name or any(is_hidden_name(part) for part in name.parts):
                    continue
                if self._sources.setdefault(name, source) is not source:
                    raise ModelError(
                        "dataset_duplicate_file", t"{title} holds two files named {name}. Remove one."
                    )
            self._exit_stack = exit_stack.pop_all()
        self.names = sorted(self._sources)

    def __contains__(self, name: RelativePath) -> bool:
        return name in self._sources

    def close(self) -> None:
        self._exit_stack.close()

    def iter_chunks(self, name: RelativePath) -> Iterator[bytes]:
        source = self._sources[name]
        if not isinstance(source, Path):
            yield from self._zip.iter_chunks(source)
            return
        try:
            with source.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise make_read_error(str(name), self.title, error) from error

    def read_bytes(self, name: RelativePath) -> bytes:
        return b"".join(self.iter_chunks(name))

    def read_text_prefix(self, name: RelativePath) -> str:
        """Return the first chunk of the file as text, for format detection."""
        return decode_text(next(self.iter_chunks(name), b"")) or ""

    def get_size_bytes(self, name: RelativePath) -> int:
        source = self._sources[name]
        return source.stat().st_size if isinstance(source, Path) else source.file_size

    def read_text(self, name: RelativePath, max_bytes: int = MAX_TEXT_BYTES) -> str:
        if self.get_size_bytes(name) > max_bytes:
            max_mb = max_bytes / 1e6
            raise LimitError(
                "dataset_file_too_large", t"{name} is over the limit of {max_mb:g} MB for such a file."
            )
        if (text := decode_text(self.read_bytes(name))) is None:
            raise ModelError("dataset_file_not_text", t"{name} is not text. Save it again as UTF-8.")
        return text

    def read_lines(self, name: RelativePath) -> list[str]:
        return [line.strip() for line in self.read_text(name).splitlines()]

    def _walk_directory(self, directory: Path) -> Iterator[tuple[str, _Source]]:
        for file_count, path in enumerate(walk_files(directory), 1):
            if file_count > MAX_FILES:
                raise make_file_count_error(self.title, MAX_FILES)
            yield decode_text(os.fsencode(path.relative_to(directory).as_posix())) or "", path

    def _open_zip(self, path: Path, exit_stack: ExitStack) -> Iterator[tuple[str, _Source]]:
        try:
            self._zip = exit_stack.enter_context(closing(UntrustedZip(path, self.title, MAX_FILES)))
        except InvalidZipError as error:
            raise ModelError(
                "dataset_not_zip", t"{self.title} is neither a folder nor a whole zip file."
            ) from error
        if self._zip.unzipped_bytes > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
            raise LimitError(
                "dataset_zip_ratio",
                t"{self.title} unzips to more than {MAX_COMPRESSION_RATIO} times its size.",
            )
        return iter(self._zip.members)


def sanitize_path(text: str) -> RelativePath:
    """Convert a Windows or POSIX path to a relative path without `.` or `..` components."""
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return RelativePath(*(part for part in parts if part not in ("", ".", "..")))

"""Reading a zip from an untrusted source in bounded time and memory. Member names are never used as paths."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from wiltwatch_models.core.errors import LimitError, ModelError
from wiltwatch_models.core.text_encoding import decode_text

# Enough for the central directory of 200,000 files.
_MAX_INDEX_BYTES = 40_000_000
_CHUNK_BYTES = 2**20
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError)


class InvalidZipError(ModelError):
    """The file is truncated, or is not a zip."""


class UntrustedZip:
    """An open zip, validated on construction. `members` lists its files, with decoded names.

    `title` names it in errors. The caller must check the `file_size` of the members that it reads, which
    bounds what `iter_chunks` yields.
    """

    def __init__(self, source: Path | bytes, title: str, max_files: int) -> None:
        self._title = title
        with ExitStack() as exit_stack:
            try:
                file = io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source)
                self._zip = zipfile.ZipFile(exit_stack.enter_context(_BoundedReader(file, title, max_files)))
            except _ZIP_ERRORS as error:
                raise InvalidZipError("zip_invalid", t"{title} is not a whole zip file.") from error
            members = [member for member in self._zip.infolist() if not member.filename.endswith(("/", "\\"))]
            if len(members) > max_files:
                raise make_file_count_error(title, max_files)
            if any(member.flag_bits & _ENCRYPTED for member in members):
                raise ModelError("zip_has_password", t"{title} has a password. Zip it again without one.")
            # Python does not bound the decompressed size of one chunk of a bzip2, LZMA or Zstandard stream.
            if any(
                member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members
            ):
                raise ModelError(
                    "zip_compression", t"{title} has an unusual compression. Zip it again with Deflate."
                )
            self.members = [(decode_member_name(member), member) for member in members]
            self.unzipped_bytes = sum(member.file_size for member in members)
            self._exit_stack = exit_stack.pop_all()

    def close(self) -> None:
        self._exit_stack.close()

    def iter_chunks(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        try:
            with self._zip.open(member) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except _ZIP_ERRORS as error:
            raise make_read_error(decode_member_name(member), self._title, error) from error


class _BoundedReader(io.BufferedReader):
    """Limits the size of one read: zipfile reads the whole central directory before files can be counted."""

    def __init__(self, file: io.BytesIO | io.FileIO, title: str, max_files: int) -> None:
        super().__init__(file)
        self._title, self._max_files = title, max_files

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > _MAX_INDEX_BYTES:
            raise make_file_count_error(self._title, self._max_files)
        return super().read(size)


def decode_member_name(member: zipfile.ZipInfo) -> str:
    """Return the name of `member`. Windows writes its local code page, which zipfile decodes as cp437."""
    if member.flag_bits & _UTF8_NAME or member.filename.isascii():
        return member.filename
    # From Python 3.12, `filename` may be the Unicode name that WinRAR adds, which cp437 cannot hold.
    return decode_text(member.orig_filename.encode("cp437")) or ""


def make_file_count_error(title: str, max_files: int) -> LimitError:
    return LimitError(
        "zip_too_many_files",
        t"{title} holds more than {max_files:,} files. Split it, or remove what is not needed.",
    )


def make_read_error(name: str, title: str, error: Exception) -> ModelError:
    return ModelError(
        "dataset_file_unreadable", t"{name} in {title} cannot be read ({error}). Copy it again."
    )

"""Validation and storage of a model's files in the data directory, and their export as a zip."""

import re
import shutil
import subprocess
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, InvalidInputError, TooLargeError
from wiltwatch_app.core.model_errors import translate_model_errors
from wiltwatch_app.core.settings import GB
from wiltwatch_app.core.subprocesses import spawn_python_module
from wiltwatch_app.core.zip_stream import stream_zip
from wiltwatch_app.db.models import Origin, StoredModel
from wiltwatch_app.registry import service as registry
from wiltwatch_app.storage import Storage, compute_sha256, stage_file
from wiltwatch_models.core.atomic_write import fsync_directory, replace_file
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.model_card import CARD_FILE, REQUIRED_FILES, WEIGHTS_FILE, ModelCard, read_card
from wiltwatch_models.core.untrusted_zip import UntrustedZip

MAX_MODEL_BYTES = 2 * GB
MAX_CARD_BYTES = 2**20
MAX_FILES = 10
MAX_ZIP_FILES = 10_000
SMOKE_TEST_TIMEOUT_S = 120
ZIP_HINT = Message("model_zip_remedy", t"Zip the folder that `wiltwatch train` wrote.")


@dataclass(frozen=True)
class StagedModel:
    """A model directory on the data directory's file system, already fsynced."""

    directory: Path
    card: ModelCard
    sha256s: dict[str, str]


def select_model_files(names: Iterable[str]) -> list[str]:
    """Return `REQUIRED_FILES` plus any other ONNX graphs in `names`, such as a quantized one."""
    onnx_names = {name for name in names if re.fullmatch(r"[a-z0-9_.]{1,60}\.onnx", name)}
    return sorted(onnx_names | set(REQUIRED_FILES))


def list_model_files(model_directory: Path) -> list[str]:
    return select_model_files(path.name for path in model_directory.iterdir())


def stage_model(model_directory: Path) -> StagedModel:
    sha256s = {
        name: stage_file(model_directory / name, name).sha256 for name in list_model_files(model_directory)
    }
    fsync_directory(model_directory)
    return StagedModel(model_directory, read_card(model_directory), sha256s)


def store_model(db: Session, storage: Storage, staged: StagedModel, origin: Origin) -> StoredModel:
    """Move `staged` into the registry. If that model is stored but damaged, repair its files."""
    version = staged.card.version
    if (existing_model := db.get(StoredModel, version)) and _repair_model_files(
        storage, existing_model, staged
    ):
        return existing_model
    if db.get(StoredModel, version) or version == registry.get_built_in_version(storage):
        raise ConflictError("model_exists", t"Model {version} is already here.")
    started_from = staged.card.provenance.started_from
    db.add(
        model := StoredModel(version=version, origin=origin, started_from=started_from, files=staged.sha256s)
    )
    if parent_model := started_from and db.get(StoredModel, started_from):
        model.learned = parent_model.learned
    db.flush()
    target_directory = storage.get_model_directory(version)
    target_directory.parent.mkdir(exist_ok=True)
    # A crash before the commit leaves an orphaned directory.
    shutil.rmtree(target_directory, ignore_errors=True)
    staged.directory.replace(target_directory)
    fsync_directory(target_directory.parent)
    return model


def _repair_model_files(storage: Storage, model: StoredModel, staged: StagedModel) -> bool:
    """Replace the damaged or missing files of `model` by those of `staged`. Return whether there were any."""
    model_directory = storage.get_model_directory(model.version)
    damaged_names = [
        name
        for name, sha256 in model.files.items()
        if staged.sha256s.get(name) == sha256
        and not ((path := model_directory / name).is_file() and compute_sha256(path) == sha256)
    ]
    model_directory.mkdir(exist_ok=True)
    for name in damaged_names:
        replace_file(staged.directory / name, model_directory / name)
    fsync_directory(model_directory)
    return bool(damaged_names)


def extract_model(storage: Storage, archive_path: Path, model_directory: Path) -> StagedModel:
    """Extract and validate only the model's files. Each is parsed as data: JSON, safetensors or ONNX."""
    model_directory.mkdir()
    with (
        translate_model_errors(),
        closing(UntrustedZip(archive_path, "The upload", MAX_ZIP_FILES)) as archive,
    ):
        members = _find_model_members(archive)
        size_bytes = sum(member.file_size for member in members.values())
        if size_bytes > MAX_MODEL_BYTES or members[CARD_FILE].file_size > MAX_CARD_BYTES:
            max_gb = MAX_MODEL_BYTES // GB
            raise TooLargeError(
                "model_too_large", t"Unpacked, a model may hold {max_gb} GB, and its card 1 MB."
            )
        storage.check_free_space(size_bytes)
        for name, member in members.items():
            with (model_directory / name).open("wb") as file:
                file.writelines(archive.iter_chunks(member))
    try:
        staged = stage_model(model_directory)
    except ModelError as error:
        raise InvalidInputError(
            error.message.replace_value(str(model_directory / CARD_FILE), CARD_FILE)
        ) from error
    if staged.card.version != staged.sha256s[WEIGHTS_FILE][:12]:
        raise InvalidInputError(
            "model_weights_mismatch",
            t"{WEIGHTS_FILE} is damaged, or is not the file that {CARD_FILE} names. {ZIP_HINT}",
        )
    run_smoke_test(model_directory)
    return staged


def _find_model_members(archive: UntrustedZip) -> dict[str, zipfile.ZipInfo]:
    """Return the model's zip members by file name, from the directory that contains the model card."""
    members_by_path = {PurePosixPath(name.replace("\\", "/")): member for name, member in archive.members}
    card_directories = [path.parent for path in members_by_path if path.name == CARD_FILE]
    if not card_directories:
        raise InvalidInputError("model_zip_no_card", t"The zip holds no {CARD_FILE}. {ZIP_HINT}")
    if len(card_directories) > 1:
        raise InvalidInputError("model_zip_several_models", t"The zip holds several models. {ZIP_HINT}")
    members_by_name = {
        path.name: member for path, member in members_by_path.items() if path.parent == card_directories[0]
    }
    names = select_model_files(members_by_name)
    if missing_names := [name for name in names if name not in members_by_name]:
        file_name = missing_names[0]
        raise InvalidInputError("model_zip_missing_file", t"The zip holds no {file_name}. {ZIP_HINT}")
    if len(names) > MAX_FILES:
        file_count = len(names)
        raise TooLargeError(
            "model_too_many_files",
            t"A model may have {MAX_FILES} files, and this has {file_count:,}. {ZIP_HINT}",
        )
    return {name: members_by_name[name] for name in names}


def run_smoke_test(model_directory: Path) -> None:
    """Run the model once in a subprocess, because a corrupt graph can crash or hang its process."""
    with spawn_python_module(
        "wiltwatch_app.registry.validation", cwd=model_directory, stdout=subprocess.PIPE
    ) as process:
        try:
            cause = process.communicate(timeout=SMOKE_TEST_TIMEOUT_S)[0].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            process.kill()
            raise InvalidInputError(
                "model_too_slow", t"The model took over {SMOKE_TEST_TIMEOUT_S} s for one small test image."
            ) from None
    if process.returncode:
        raise InvalidInputError("model_does_not_run", t"The model does not run. {cause[:500]}")


def stream_model_zip(model_directory: Path, version: str) -> Iterator[bytes]:
    return stream_zip(
        (f"{version}/{name}", (model_directory / name).read_bytes())
        for name in list_model_files(model_directory)
    )

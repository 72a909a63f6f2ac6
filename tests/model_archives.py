"""Test models that need no training: copies of the starter model with a different version."""

import hashlib
import io
import zipfile

from wiltwatch_models.core.model_card import CARD_FILE, STARTER_DIRECTORY, WEIGHTS_FILE, read_card


def make_model_files(xor_mask=1, **card_fields):
    """Return the starter model's files by name, with the last byte of the weights XORed with `xor_mask`.

    The version changes accordingly. The ONNX graphs are unchanged.
    """
    files = {path.name: path.read_bytes() for path in STARTER_DIRECTORY.iterdir()}
    weights = files[WEIGHTS_FILE]
    files[WEIGHTS_FILE] = weights[:-1] + bytes([weights[-1] ^ xor_mask])
    version = hashlib.sha256(files[WEIGHTS_FILE]).hexdigest()[:12]
    files[CARD_FILE] = (
        read_card().model_copy(update={"version": version} | card_fields).model_dump_json().encode()
    )
    return files


def write_model(model_directory, files):
    model_directory.mkdir(parents=True)
    for name, content in files.items():
        (model_directory / name).write_bytes(content)
    return model_directory


def make_model_zip(files, path_prefix="my-model/"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(path_prefix + name, data)
    return buffer.getvalue()

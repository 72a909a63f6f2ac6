"""Builders of labeled datasets, in the formats that annotation tools write."""

import io
import zipfile

import numpy as np
from PIL import Image

from tests.synthetic_images import make_test_image

IMAGE_SIZE = (600, 400)


def make_test_png(boxes=(), size=IMAGE_SIZE):
    """Return a PNG with a red patch in each of `boxes`, which `RedPatchModel` detects."""
    return encode_png(make_test_image(*size, boxes))


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def make_voc_xml(*objects, filename="", size=IMAGE_SIZE):
    """Return a VOC annotation. `objects` are (class name, 0-based half-open box, optional extra XML)."""
    objects_xml = "".join(
        f"<object><name>{name}</name>{''.join(extra_xml)}<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, (x0, y0, x1, y1), *extra_xml in objects
    )
    size_xml = f"<size><width>{size[0]}</width><height>{size[1]}</height><depth></depth></size>"
    return f"<annotation><filename>{filename}</filename>{size_xml}{objects_xml}</annotation>"


def make_yolo_line(class_index, box, size=IMAGE_SIZE):
    (x0, y0), (x1, y1) = np.reshape(box, (2, 2)) / size
    return f"{class_index} {(x0 + x1) / 2:.6f} {(y0 + y1) / 2:.6f} {x1 - x0:.6f} {y1 - y0:.6f}\n"


def make_zip(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return directory

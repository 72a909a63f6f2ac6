"""Turn the public imagery that has no labels into VOC data sets for `wiltwatch train`.

python -m benchmarks.starter.unlabelled_sets DATA_DIRECTORY OUTPUT_DIRECTORY
"""

import argparse
import shutil
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from wiltwatch_models.core.detection import DISEASED
from wiltwatch_models.datasets.voc import Annotation, VocObject, serialize_annotation


def write_dataset(image_paths: Iterable[Path], directory: Path, *, is_background: bool) -> None:
    """Unless `is_background`, one difficult box covers each image, so that only a teacher labels it."""
    for name in ("Annotations", "JPEGImages"):
        (directory / name).mkdir(parents=True)
    for path in image_paths:
        with Image.open(path) as image:
            objects = [] if is_background else [VocObject(DISEASED, (0, 0, *image.size), difficult=True)]
            annotation = serialize_annotation(Annotation(*image.size, objects), path.name)
        (directory / "Annotations" / f"{path.stem}.xml").write_bytes(annotation)
        shutil.copyfile(path, directory / "JPEGImages" / path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    data_directory, output_directory = arguments.data_directory, arguments.output_directory
    write_dataset(data_directory.glob("unlabelled/*.jpg"), output_directory / "stands", is_background=False)
    for name, flights in (
        ("flights-all", ("brighton-strips", "caliterra", "tuniu")),
        ("flights-other", ("caliterra", "tuniu")),
    ):
        paths = (
            path
            for flight in flights
            for path in data_directory.glob(f"flights/{flight}/*.jpg", case_sensitive=False)
        )
        write_dataset(paths, output_directory / name, is_background=True)


if __name__ == "__main__":
    main()

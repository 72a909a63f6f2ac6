"""Which files of a data set are labels, and which image each one describes."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.files import FileCollection, RelativePath
from wiltwatch_models.datasets.yolo import is_class_list

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
CLASS_MASKS, OBJECT_MASKS = "SegmentationClass", "SegmentationObject"
MODEL_LABELLED_MASKS = "ModelLabelledMasks"

_LABEL_DIRECTORIES = {"annotations", "labels"}
# labelme before version 5.3 writes its PNG masks to directories with the suffix PNG.
_MASK_KINDS_BY_DIRECTORY = {
    f"{kind.lower()}{suffix}": kind
    for kind in (CLASS_MASKS, OBJECT_MASKS, MODEL_LABELLED_MASKS)
    for suffix in ("", "png")
}
_CLASS_MASK_DIRECTORIES = {name for name, kind in _MASK_KINDS_BY_DIRECTORY.items() if kind == CLASS_MASKS}
# The paths of a label file and its image differ only in these directories.
_FILE_TYPE_DIRECTORIES = {*_LABEL_DIRECTORIES, *_CLASS_MASK_DIRECTORIES, "images", "jpegimages"}
# labelme's previews have the same names as the images.
_PREVIEW_DIRECTORIES = {f"{kind.lower()}visualization" for kind in (CLASS_MASKS, OBJECT_MASKS, "Annotations")}
_EXCLUDED_DIRECTORIES = {*_MASK_KINDS_BY_DIRECTORY, *_PREVIEW_DIRECTORIES, "imagesets"}


@dataclass(frozen=True)
class Entry:
    """One labelled image. An export may lack the image, and YOLO has no file for an image with no trees."""

    label_file: RelativePath | None
    image_file: RelativePath | None

    @property
    def file(self) -> RelativePath:
        return self.image_file or self.label_file or RelativePath()

    @property
    def is_voc(self) -> bool:
        return self.label_file is not None and self.label_file.suffix.lower() == ".xml"

    @property
    def is_mask(self) -> bool:
        """Whether a class mask is the image's only label file."""
        return self.label_file is not None and self.label_file.suffix.lower() == ".png"

    @property
    def devkit_location(self) -> tuple[RelativePath, str] | None:
        """The parent of the entry's Annotations or mask directory, and its name in the VOC split lists."""
        if self.label_file is None:
            return None
        location = _locate_file(self.label_file, {"annotations", *_CLASS_MASK_DIRECTORIES})
        return location and (location[0].parent, location[1])


class Layout:
    def __init__(self, files: FileCollection) -> None:
        self._files = files
        self._names = [name for name in files.names if not _get_directory_names(name) & _EXCLUDED_DIRECTORIES]
        self.images = [name for name in self._names if name.suffix.lower() in IMAGE_SUFFIXES]
        self._by_stem, self._by_pairing_key = defaultdict(list), defaultdict(list)
        for image in self.images:
            self._by_stem[image.stem.casefold()].append(image)
            self._by_pairing_key[get_pairing_key(image)].append(image)
        self._masks: dict[tuple[RelativePath, str, str], RelativePath] = {}
        for file in files.names:
            if file.suffix.lower() == ".png" and (location := _locate_file(file, _MASK_KINDS_BY_DIRECTORY)):
                directory, name = location
                self._masks[
                    directory.parent, _MASK_KINDS_BY_DIRECTORY[directory.name.lower()], name.casefold()
                ] = file

    def find_mask_file(self, entry: Entry, kind: str = CLASS_MASKS) -> RelativePath | None:
        if entry.devkit_location is None:
            return None
        root, name = entry.devkit_location
        return self._masks.get((root, kind, name.casefold()))

    def list_class_masks(self) -> list[RelativePath]:
        return [file for (_, kind, _), file in self._masks.items() if kind == CLASS_MASKS]

    def list_label_files(self) -> list[RelativePath]:
        """Return the label files. If labelImg saved an image in both formats, VOC takes precedence."""
        voc_files = [
            name for name in self._names if name.suffix.lower() == ".xml" and self._is_voc_file(name)
        ]
        voc_image_keys = {self._get_image_key(name) for name in voc_files}
        text_files = (
            name for name in self._names if name.suffix.lower() == ".txt" and not is_class_list(name)
        )
        return voc_files + [
            name
            for name in text_files
            if self._get_image_key(name) not in voc_image_keys and self._is_yolo_file(name)
        ]

    def find_image(self, label_file: RelativePath, declared_filename: str = "") -> RelativePath | None:
        """Find the image by the stem of `label_file`, falling back to `declared_filename`."""
        stem = label_file.stem.casefold()
        if stem not in self._by_stem:
            stem = get_image_stem(declared_filename)
        pairing_key = get_pairing_key(label_file.parent / f"{stem.replace('/', '')}.jpg")
        candidates = self._by_pairing_key.get(pairing_key) or self._by_stem.get(stem, [])
        if len(candidates) > 1:
            candidates = [
                image for image in candidates if image.name == RelativePath(declared_filename).name
            ] or candidates
        if len(candidates) > 1:
            first_image, second_image = candidates[:2]
            raise ModelError(
                "labels_image_ambiguous",
                t"{label_file} could describe {first_image} or {second_image}. Rename or remove one.",
            )
        return candidates[0] if candidates else None

    def _get_image_key(self, name: RelativePath) -> tuple[str, ...]:
        stem = name.stem.casefold()
        return get_pairing_key(name) if len(self._by_stem.get(stem, ())) > 1 else (stem,)

    def _is_label_candidate(self, name: RelativePath) -> bool:
        return name.stem.casefold() in self._by_stem or bool(_get_directory_names(name) & _LABEL_DIRECTORIES)

    def _is_voc_file(self, name: RelativePath) -> bool:
        return self._is_label_candidate(name) or "<annotation" in self._files.read_text_prefix(name)

    def _is_yolo_file(self, name: RelativePath) -> bool:
        if self._is_label_candidate(name):
            return True
        first_line_fields = self._files.read_text_prefix(name).lstrip().partition("\n")[0].split()
        # In a data set without images, an empty file labels an image with no trees.
        return (len(first_line_fields) >= 5 and first_line_fields[0].isdigit()) or not (
            first_line_fields or self.images
        )


def get_pairing_key(name: RelativePath) -> tuple[str, ...]:
    parts = (part.casefold() for part in name.parent.parts)
    return *(part for part in parts if part not in _FILE_TYPE_DIRECTORIES), name.stem.casefold()


def get_image_stem(text: str) -> str:
    """The stem of a file name that may be a Windows path, and may have no suffix."""
    name = RelativePath(text.replace("\\", "/").casefold())
    return name.stem if name.suffix in IMAGE_SUFFIXES else name.name


def index_entries_by_name(entries: list[Entry]) -> dict[str, Entry]:
    """Key `entries` by file stem, or by path if any stems collide."""
    stems = [(entry.label_file or entry.file).stem for entry in entries]
    if len(set(stems)) < len(stems):
        stems = [str(entry.label_file or entry.file) for entry in entries]
    return dict(sorted(zip(stems, entries, strict=True), key=lambda pair: pair[0]))


def _locate_file(file: RelativePath, directory_names: Collection[str]) -> tuple[RelativePath, str] | None:
    """Return the nearest ancestor named one of `directory_names`, and the suffixless path of `file` in it."""
    for parent in file.parents:
        if parent.name.lower() in directory_names:
            return parent, str(file.relative_to(parent).with_suffix(""))
    return None


def _get_directory_names(name: RelativePath) -> set[str]:
    return {part.lower() for part in name.parent.parts}

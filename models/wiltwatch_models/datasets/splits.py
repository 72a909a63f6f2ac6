"""Which images a data set puts in train, val and test."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message
from wiltwatch_models.datasets.files import FileCollection, RelativePath, sanitize_path
from wiltwatch_models.datasets.layout import Entry, get_image_stem
from wiltwatch_models.datasets.yolo import Config

_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "obj_train_data"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "obj_valid_data", "obj_validation_data"), "val"),
    **dict.fromkeys(("test", "testing", "obj_test_data"), "test"),
}


class Splits:
    """Resolves splits from, in order of precedence: VOC devkit lists, data.yaml, path lists and directory
    names.

    With none of these, every image is in train.
    """

    def __init__(
        self, files: FileCollection, entries: Mapping[str, Entry], configs: Sequence[Config]
    ) -> None:
        self._files, self._entries = files, entries
        self._by_stem, self._by_directory = defaultdict(list), defaultdict(list)
        for name, entry in entries.items():
            for directory in entry.file.parents:
                self._by_directory[directory].append(name)
            for stem in {file.stem.casefold() for file in (entry.label_file, entry.image_file) if file}:
                self._by_stem[stem].append(name)
        text_files = [name for name in files.names if name.suffix.lower() == ".txt"]
        label_files = {entry.label_file for entry in entries.values()}
        main_lists, segmentation_lists = (
            [name for name in text_files if str(name.parent).lower().endswith(directory)]
            for directory in ("imagesets/main", "imagesets/segmentation")
        )
        is_mask_only = all(entry.is_mask for entry in entries.values())
        self._devkit_lists = main_lists or (segmentation_lists if is_mask_only else [])
        self._standalone_lists = [
            name
            for name in text_files
            if name.stem.lower() in _SPLIT_ALIASES
            and name not in label_files
            and "ImageSets" not in name.parts
        ]
        self._configs = [config for config in configs if config.split_paths.keys() & _SPLIT_ALIASES.keys()]

    def list_names(self, split: str) -> list[str]:
        return list(dict.fromkeys(self._resolve_split(_normalize_split_name(split))))

    def _resolve_split(self, split: str) -> list[str]:
        listed_splits = {_normalize_split_name(name.stem) for name in self._devkit_lists}
        if split in listed_splits:
            return self._read_split_lists(self._devkit_lists, split)
        if split == "train" and "trainval" in listed_splits:
            held_out = set(self._read_split_lists(self._devkit_lists, "val"))
            return [
                name
                for name in self._read_split_lists(self._devkit_lists, "trainval")
                if name not in held_out
            ]
        if listed_splits & {"train", "val", "test", "trainval"}:
            return []
        if self._configs:
            return [name for config in self._configs for name in self._iter_configured_names(config, split)]
        if self._standalone_lists:
            return self._read_split_lists(self._standalone_lists, split)
        return [name for name, entry in self._entries.items() if _infer_split_from_path(entry.file) == split]

    def _read_split_lists(self, list_files: Sequence[RelativePath], split: str) -> list[str]:
        return [
            name
            for list_file in list_files
            if _normalize_split_name(list_file.stem) == split
            for name in self._read_list_file(list_file)
        ]

    def _read_list_file(self, list_file: RelativePath) -> Iterator[str]:
        for line in filter(None, self._files.read_lines(list_file)):
            path = sanitize_path(line.strip('"'))
            stems = (path.name.casefold(), get_image_stem(path.name))
            matches = next(filter(None, map(self._by_stem.get, stems)), [])
            if len(matches) > 1:
                matches = self._find_closest_matches(matches, path, list_file)
            if len(matches) != 1:
                problem = (
                    Message("split_several_images", t"are several images")
                    if matches
                    else Message("split_no_image", t"is no labelled image")
                )
                raise ModelError(
                    "split_entry_unmatched",
                    t"{list_file} lists {line[:200]!r}, but there {problem} of that name.",
                )
            yield matches[0]

    def _find_closest_matches(
        self, candidates: list[str], path: RelativePath, list_file: RelativePath
    ) -> list[str]:
        """Return the `candidates` that share the most directories with `path`, then with `list_file`."""
        common_counts = {
            name: tuple(
                len(set(self._entries[name].file.parts) & set(reference_path.parent.parts))
                for reference_path in (path, list_file)
            )
            for name in candidates
        }
        return [name for name in candidates if common_counts[name] == max(common_counts.values())]

    def _iter_configured_names(self, config: Config, split: str) -> Iterator[str]:
        for key, paths in config.split_paths.items():
            if _normalize_split_name(key) == split:
                for path in filter(None, paths):
                    yield from self._resolve_config_path(config.file.parent, sanitize_path(path))

    def _resolve_config_path(self, root: RelativePath, config_path: RelativePath) -> list[str]:
        """Return the images at `config_path`. A data.yaml has paths from another machine, so only suffixes
        are matched.

        Roboflow lists a test directory even if it exports none.
        """
        if not config_path.parts:
            return self._by_directory.get(root, [])
        for start in range(len(config_path.parts)):
            path = root.joinpath(*config_path.parts[start:])
            if path in self._files:
                return list(self._read_list_file(path))
            names = self._by_directory.get(path, [])
            # Without its split directory, the remaining suffix could match the images of every split.
            if names or (
                start >= len(config_path.parts) - 2 and config_path.parts[start].lower() in _SPLIT_ALIASES
            ):
                return names
        return []


def _normalize_split_name(text: str) -> str:
    return _SPLIT_ALIASES.get(text.lower(), text.lower())


def _infer_split_from_path(file: RelativePath) -> str:
    return next(
        (_SPLIT_ALIASES[part.lower()] for part in file.parent.parts[::-1] if part.lower() in _SPLIT_ALIASES),
        "train",
    )

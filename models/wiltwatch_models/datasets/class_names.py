"""The files that name YOLO's class indices."""

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets import yolo
from wiltwatch_models.datasets.files import FileCollection, RelativePath


class ClassNameFiles:
    def __init__(self, files: FileCollection, has_yolo_labels: bool) -> None:
        """Read every file that defines YOLO class names, and keep the data.yaml files in `configs`."""
        names = files.names if has_yolo_labels else []
        yaml_files = (name for name in names if name.suffix.lower() in yolo.YAML_SUFFIXES)
        configs = [config for name in yaml_files if (config := yolo.read_config(files, name))]
        class_lists = {name: yolo.read_class_list(files, name) for name in names if yolo.is_class_list(name)}
        self._class_names = class_lists | {config.file: config.names for config in configs}
        self.configs = configs

    def find_class_names(self, directory: RelativePath) -> dict[int, str] | None:
        """Return the class names from the nearest ancestor of `directory` that defines them.

        Each labeler's directory may order the classes differently.
        """
        if not self._class_names:
            return None
        files_by_ancestor = (
            [file for file in self._class_names if file.parent == ancestor]
            for ancestor in (directory, *directory.parents)
        )
        first_file, *other_files = next(filter(None, files_by_ancestor), list(self._class_names))
        for other_file in other_files:
            if self._class_names[other_file] != self._class_names[first_file]:
                raise ModelError(
                    "labels_class_lists_differ",
                    t"{first_file} and {other_file} name the classes differently. Remove the wrong one.",
                )
        return self._class_names[first_file]

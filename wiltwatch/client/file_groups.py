"""Grouping of images with their sidecar files, by directory and file name."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from wiltwatch.client.local_files import LocalFile
from wiltwatch_app.imagery.file_names import (
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    WORLD_SUFFIXES,
    get_image_keys,
    get_world_file_key,
)

SUPPORTED_SUFFIXES = {*IMAGE_SUFFIXES, *WORLD_SUFFIXES, *LIST_SUFFIXES}

# Job size limits, so that detection and review start while the remaining files are uploading.
MAX_JOB_IMAGES = 100
TARGET_JOB_BYTES = 1_000_000_000


@dataclass(frozen=True)
class FileGroup:
    """An image and the sidecars that must be in the same job, or a single position list."""

    primary_file: LocalFile
    world_files: tuple[LocalFile, ...] = ()
    position_lists: tuple[LocalFile, ...] = ()

    @property
    def files(self) -> tuple[LocalFile, ...]:
        return (self.primary_file, *self.world_files, *self.position_lists)


@dataclass(frozen=True)
class GroupingResult:
    image_groups: list[FileGroup]
    # Position lists with no image in their directory or its subdirectories.
    unmatched_lists: list[FileGroup]
    warnings: list[str]


def group_files(files: Collection[LocalFile]) -> GroupingResult:
    """Group each image with its sidecars.

    A world file matches the image of the same name in its directory. A position list matches the images in
    its directory and subdirectories.
    """
    images = _filter_by_suffix(files, IMAGE_SUFFIXES)
    world_files: dict[tuple[Path, str], list[LocalFile]] = defaultdict(list)
    for file in _filter_by_suffix(files, WORLD_SUFFIXES):
        world_files[file.path.parent, get_world_file_key(file.name)].append(file)
    lists_by_directory: dict[Path, list[LocalFile]] = defaultdict(list)
    for file in _filter_by_suffix(files, LIST_SUFFIXES):
        lists_by_directory[file.path.parent].append(file)
    directories_by_stem: dict[str, set[Path]] = defaultdict(set)
    for image in images:
        directories_by_stem[get_image_keys(image.name)[1]].add(image.path.parent)

    groups = []
    ambiguous_lists: dict[LocalFile, str] = {}
    for image in images:
        keys, directory = get_image_keys(image.name), image.path.parent
        image_lists = []
        for ancestor in filter(lists_by_directory.__contains__, image.path.parents):
            # File names repeat across memory cards, so a list in a common ancestor directory is ambiguous.
            if (
                sum(
                    image_directory.is_relative_to(ancestor)
                    for image_directory in directories_by_stem[keys[1]]
                )
                > 1
                and ancestor != directory
            ):
                ambiguous_lists |= dict.fromkeys(lists_by_directory[ancestor], image.name)
            else:
                image_lists += lists_by_directory[ancestor]
        image_world_files = [file for key in keys for file in world_files.get((directory, key), ())]
        groups.append(FileGroup(image, tuple(image_world_files), tuple(image_lists)))

    grouped_files = {file for group in groups for file in group.files} | ambiguous_lists.keys()
    warnings = [
        f"{file.path} was not sent with photos whose name is in several subfolders, such as {name}. "
        "Put a list into each of those folders."
        for file, name in ambiguous_lists.items()
    ]
    warnings += [
        f"{file.path} was not sent, since no image of its name lies beside it."
        for file in _filter_by_suffix(files, WORLD_SUFFIXES)
        if file not in grouped_files
    ]
    unmatched_lists = [
        FileGroup(file) for file in _filter_by_suffix(files, LIST_SUFFIXES) if file not in grouped_files
    ]
    return GroupingResult(groups, unmatched_lists, warnings)


def split_into_batches(groups: Iterable[FileGroup]) -> Iterator[list[FileGroup]]:
    """Yield one batch of `groups` per job. A batch has one directory, so its file names are unique.

    Unmatched position lists come last, so that the server has all same-named images when it matches them.
    """

    def get_batch_key(group: FileGroup) -> tuple[bool, Path, tuple[LocalFile, ...]]:
        return (
            group.primary_file.path.suffix.lower() in LIST_SUFFIXES,
            group.primary_file.path.parent,
            group.position_lists,
        )

    for _, matching_groups in groupby(sorted(groups, key=get_batch_key), get_batch_key):
        batch: list[FileGroup] = []
        for group in matching_groups:
            batch.append(group)
            if (
                len(batch) >= MAX_JOB_IMAGES
                or sum(member.primary_file.size_bytes for member in batch) >= TARGET_JOB_BYTES
            ):
                yield batch
                batch = []
        if batch:
            yield batch


def _filter_by_suffix(files: Iterable[LocalFile], suffixes: Collection[str]) -> list[LocalFile]:
    return sorted(file for file in files if file.path.suffix.lower() in suffixes)

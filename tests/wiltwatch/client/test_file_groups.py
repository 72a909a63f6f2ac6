from pathlib import Path

import pytest

from wiltwatch.client.file_groups import group_files, split_into_batches
from wiltwatch.client.local_files import LocalFile


def group_file_names(*names, size_bytes=1):
    return group_files([LocalFile(Path("flight", name), size_bytes, 0, 0) for name in names])


def list_relative_paths(groups):
    return [[file.path.relative_to("flight").as_posix() for file in group.files] for group in groups]


@pytest.mark.parametrize("name", ["ortho.tfw", "ORTHO.TFW", "ortho.wld", "ortho.tif.wld", "ortho.tifw"])
def test_group_files_matches_world_file_by_name_in_same_directory(name):
    assert list_relative_paths(group_file_names("a/ortho.tif", f"a/{name}", "b/ortho.tif").image_groups) == [
        ["a/ortho.tif", f"a/{name}"],
        ["b/ortho.tif"],
    ]


def test_group_files_omits_position_list_for_ambiguous_names():
    grouping = group_file_names("pos.csv", "a/1.jpg", "a/2.jpg", "b/1.jpg")
    assert list_relative_paths(grouping.image_groups) == [["a/1.jpg"], ["a/2.jpg", "pos.csv"], ["b/1.jpg"]]
    assert (grouping.unmatched_lists, "such as 1.jpg" in grouping.warnings[0]) == ([], True)


def test_split_into_batches_puts_unmatched_position_list_last():
    grouping = group_file_names("logs/pos.csv", "photos/1.jpg")
    batches = split_into_batches(grouping.unmatched_lists + grouping.image_groups)
    assert [list_relative_paths(batch) for batch in batches] == [[["photos/1.jpg"]], [["logs/pos.csv"]]]


@pytest.mark.parametrize(("size_bytes", "sizes"), [(1, [100, 100, 50]), (20_000_000, [50] * 5)])
def test_split_into_batches_limits_image_count_and_size(size_bytes, sizes):
    grouping = group_file_names(*(f"{number}.jpg" for number in range(250)), size_bytes=size_bytes)
    assert [len(batch) for batch in split_into_batches(grouping.image_groups)] == sizes

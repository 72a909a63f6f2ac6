from tests.label_datasets import write_files
from wiltwatch_models.core.directory_walk import walk_files


def test_walk_files_skips_system_entries_and_symlink_cycles(tmp_path):
    hidden_names = ["$Recycle.Bin/S-1/a.jpg", "card/@eaDir/a.jpg", "card/._a.jpg", "#recycle/a.jpg"]
    write_files(tmp_path, dict.fromkeys(["root/b.jpg", "root/card/a.jpg", "outside/c.jpg"], b""))
    write_files(root := tmp_path / "root", dict.fromkeys(hidden_names, b""))
    (root / "linked").symlink_to(tmp_path / "outside")
    (root / "card/cycle").symlink_to(root)
    (root / "dangling.jpg").symlink_to(tmp_path / "missing")
    names = [path.relative_to(root).as_posix() for path in walk_files(root)]
    assert names == ["b.jpg", "card/a.jpg", "linked/c.jpg"]

import uuid

import pytest
from typer.testing import CliRunner

from tests.label_datasets import make_test_png, make_yolo_line, write_files
from wiltwatch.cli import cli
from wiltwatch_app.core.errors import ForbiddenError
from wiltwatch_models.core.errors import ModelError

BOX = (100, 80, 148, 128)


def test_import_command_imports_directory_and_reports_disagreement(default_server, tmp_path):
    write_files(
        tmp_path,
        {
            "images/a.png": make_test_png([BOX]),
            "labels/a.txt": make_yolo_line(0, BOX),
            "classes.txt": "dead pine",
        },
    )
    survey = uuid.uuid4().hex

    def run_import_command(*options, role="reviewer"):
        key = default_server.create_client(role, f"importing {role}").headers["Authorization"].split()[1]
        arguments = ["import", str(tmp_path), "--survey", survey, "--url", default_server.url, "--key", key]
        return CliRunner().invoke(cli, [*arguments, *options], catch_exceptions=False).output

    with pytest.raises(ForbiddenError, match="reviewer"):
        run_import_command(role="station")
    with pytest.raises(ModelError, match="no meaning is given for 'dead pine'"):
        run_import_command()
    assert "added 1, updated 0" in run_import_command("--class", "dead pine=diseased")
    output = run_import_command("--class", "dead pine=lookalike")
    assert "Tree 1 in a.png was confirmed, and its label says rejected." in output
    assert "kept 1, overwritten 0" in output
    assert "kept 0, overwritten 1" in run_import_command("--class", "dead pine=lookalike", "--overwrite")
    assert list(default_server.context.storage.incoming_directory.glob("import-*")) == []

"""Running a module as a subprocess."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any


def spawn_python_module(
    module_name: str, stdin: int = subprocess.DEVNULL, **options: Any
) -> subprocess.Popen[bytes]:
    """Start `python -m module_name` with this process's `sys.path`, without its working directory."""
    python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module_name],
        env=os.environ | {"PYTHONPATH": python_path},
        stdin=stdin,
        **options,
    )


def exit_when_stdin_closes() -> None:
    """Start a thread that exits this process with code 1 once its stdin pipe closes, as when the parent ends.

    On Windows, a blocked read of a pipe also blocks every other operation on its handle, and loading a DLL or
    starting a subprocess queries the stdin handle. So the thread reads a private duplicate, and stdin is
    redirected to the null device.
    """
    pipe_descriptor = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())

    def exit_at_end_of_file() -> None:
        os.read(pipe_descriptor, 1)
        os._exit(1)

    threading.Thread(target=exit_at_end_of_file, daemon=True).start()

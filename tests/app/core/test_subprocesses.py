import subprocess

from wiltwatch_app.core.subprocesses import spawn_python_module

CHILD_SOURCE = """
import os, sys, time
from wiltwatch_app.core.subprocesses import exit_when_stdin_closes

exit_when_stdin_closes()
print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), flush=True)
time.sleep(600)
"""


def test_exit_when_stdin_closes_detaches_stdin_and_exits_with_pipe(tmp_path, monkeypatch):
    (tmp_path / "stdin_child.py").write_text(CHILD_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    with spawn_python_module("stdin_child", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline().strip() == b"True"
            assert child.poll() is None
            child.stdin.close()
            assert child.wait(60) == 1
        finally:
            child.kill()

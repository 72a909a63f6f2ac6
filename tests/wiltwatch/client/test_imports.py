import os
import subprocess
import sys

from testing.deployment import PYTHONPATH


def test_client_imports_beside_user_modules_with_generic_names(tmp_path):
    for name in ("app", "migrations", "models", "web", "worker"):
        (tmp_path / f"{name}.py").write_text(f"raise RuntimeError('{name}.py was imported')")
    script = tmp_path / "script.py"
    script.write_text("from wiltwatch.client import Client")
    environment = os.environ | {"PYTHONPATH": PYTHONPATH}
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")

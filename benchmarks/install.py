"""Install the last commit in a new virtual environment outside the checkout, and run the main job there.

python -m benchmarks.install [--way wheel|git]

It needs a package index, so it is a CI step and not a test.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path

import httpx2

from testing.deployment import ROOT
from testing.scenarios.end_to_end import run_main_job
from testing.services import find_free_port

INSTALL_METHODS = ("wheel", "git")


def check_installed_names(site_packages: Path) -> None:
    """Raise `RuntimeError` if torch is installed, or if Wiltwatch installed a name without its prefix."""
    installed = {package.name: package for package in distributions(path=[str(site_packages)])}
    if "torch" in installed:
        raise RuntimeError("The base install includes torch.")
    # Scripts are recorded with a path that leaves `site_packages`, and end with their own name.
    names = {
        file.name if file.parts[0] == ".." else file.parts[0] for file in installed["wiltwatch"].files or ()
    }
    if not names or not all(name.startswith("wiltwatch") for name in names):
        raise RuntimeError(f"Every installed name must start with 'wiltwatch', but they are {sorted(names)}.")


def install_and_run_detection(install_method: str, directory: Path) -> str:
    bin_directory = directory / "venv" / "bin"
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "WILTWATCH"))
    }

    def run_command(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=directory, env=environment, text=True)

    uv = shutil.which("uv") or ROOT / ".uv/bin/uv"
    start_time = time.perf_counter()
    run_command(uv, "venv", "--quiet", "--python", (ROOT / ".python-version").read_text().strip(), "venv")
    source = f"git+{ROOT.as_uri()}@{run_command('git', '-C', ROOT, 'rev-parse', 'HEAD').strip()}"
    if install_method == "wheel":
        run_command("git", "clone", "--quiet", ROOT, "source")
        run_command(uv, "build", "--quiet", "--wheel", "--out-dir", "dist", "source")
        shutil.rmtree(directory / "source")
        source = str(next(directory.glob("dist/*.whl")))
    # The wheel gets the pinned versions. The git URL gets the latest releases, as with no checkout.
    pins = ["--constraints", str(ROOT / "constraints.txt")] if install_method == "wheel" else []
    run_command(uv, "pip", "install", "--quiet", "--python", "venv", *pins, source)
    install_s = time.perf_counter() - start_time
    check_installed_names(next(directory.glob("venv/lib/*/site-packages")))
    # A user's modules with these names must not shadow any part of Wiltwatch.
    for name in ("app", "migrations", "models", "web", "worker"):
        (directory / f"{name}.py").write_text(f"raise ImportError('Imported the unrelated {name}.py.')")
    run_command(bin_directory / "python", "-c", "from wiltwatch.client import Client")

    key = run_command(bin_directory / "wiltwatch", "keys", "create", "forester", "--role", "reviewer").strip()
    port = find_free_port()
    serve_command = [str(bin_directory / "wiltwatch"), "serve", "--port", str(port)]
    server_environment = environment | {"WILTWATCH_LOG_LEVEL": "warning"}
    with (
        subprocess.Popen(
            serve_command, cwd=directory, env=server_environment, stdout=subprocess.PIPE
        ) as server,
        httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {key}"}, timeout=120
        ) as client,
    ):
        try:
            # The server is listening by the time it prints its first line.
            if not (server.stdout and server.stdout.readline()):
                raise RuntimeError("The server exited during start-up.")
            tree_count = run_main_job(client, directory)
        finally:
            server.terminate()
    size_mb = sum(path.lstat().st_size for path in bin_directory.parent.rglob("*")) / 1e6
    return (
        f"{install_method}: {size_mb:.0f} MB in {install_s:.0f} s, no torch. The main job found "
        f"{tree_count} trees."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", choices=INSTALL_METHODS, action="append")
    for install_method in parser.parse_args().way or INSTALL_METHODS:
        with tempfile.TemporaryDirectory() as directory:
            print(install_and_run_detection(install_method, Path(directory)), flush=True)


if __name__ == "__main__":
    main()

"""Runs Wiltwatch in subprocesses on a free port, through its command line. Also used by tests."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx2

from testing.services import Postgres, Redis, find_free_port, wait_until
from wiltwatch_app.accounts import keys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.roles import Role
from wiltwatch_app.core.settings import Settings

ROOT = Path(__file__).parents[1]
# For subprocesses that must import this checkout's packages from another working directory.
PYTHONPATH = os.pathsep.join(
    str(ROOT / name) for name in (".", "app", "migrations", "models", "web", "worker")
)

Json = dict[str, Any]


class ManagedProcess:
    """Runs `wiltwatch ARGUMENTS` in a separate process group, with its output appended to `log_path`."""

    def __init__(self, arguments: list[str], environment: dict[str, str], log_path: Path) -> None:
        self._arguments = [sys.executable, "-m", "wiltwatch", *arguments]
        self._environment = environment
        self.log_path = log_path
        self.start_process()

    def start_process(self) -> None:
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                self._arguments,
                env=self._environment,
                cwd=ROOT,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )

    def signal_process_group(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def kill_process_group(self) -> None:
        """Send SIGKILL to the process and its children, which simulates a power failure."""
        self.signal_process_group(signal.SIGKILL)
        self.process.wait()


class Deployment:
    """A server and `workers` Celery workers, which need `database_url` and `broker_url`.

    Other keyword arguments are `Settings` fields.
    """

    def __init__(
        self, directory: Path, workers: int = 0, serve_options: Iterable[str] = (), **settings: Any
    ) -> None:
        directory.mkdir(exist_ok=True)
        self.directory = directory
        setting_values: Json = {
            "data_dir": directory / "data",
            "database_url": None,
            "broker_url": None,
            **settings,
        }
        self.environment = os.environ | {
            f"WILTWATCH_{name.upper()}": "" if value is None else str(value)
            for name, value in setting_values.items()
        }
        self.context = AppContext(Settings(**setting_values))
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.workers: list[ManagedProcess] = []
        self._worker_count = workers
        self._serve_arguments = ["serve", "--port", str(self.port), *serve_options]
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack:
            self._stack.callback(self.context.database.engine.dispose)
            self.server = self._start_command("serve", self._serve_arguments)
            for _ in range(self._worker_count):
                self.add_worker()
            self.wait_until_ready()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add_worker(self) -> None:
        self.workers.append(self._start_command(f"worker-{len(self.workers) + 1}", ["worker"]))

    def restart_server(self) -> None:
        self.server.kill_process_group()
        self.server.start_process()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            if self.server.process.poll() is not None:
                raise RuntimeError(f"The server exited:\n{self.server.log_path.read_text()}")
            with suppress(httpx2.TransportError):
                return health_client.get("/health").is_success
            return False

        with self._build_http_client({}) as health_client:
            wait_until(is_ready, "the server")

    @property
    def startup_url(self) -> str:
        """The URL that the server printed at its latest start."""
        return str(re.findall(r"^  (http://\S+)$", self.server.log_path.read_text(), re.MULTILINE)[-1])

    def create_api_key(self, role: str, name: str | None = None) -> str:
        with self.context.database.open_transaction() as db:
            return keys.create_api_key(db, name or role, Role(role))[1]

    def create_client(self, role: str, name: str | None = None) -> httpx2.Client:
        return self._stack.enter_context(
            self._build_http_client({"Authorization": f"Bearer {self.create_api_key(role, name)}"})
        )

    def _build_http_client(self, headers: dict[str, str]) -> httpx2.Client:
        return httpx2.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def _start_command(self, name: str, arguments: list[str]) -> ManagedProcess:
        command = ManagedProcess(arguments, self.environment, self.directory / f"{name}.log")
        self._stack.callback(command.kill_process_group)
        return command


@contextmanager
def start_scaled_services() -> Iterator[dict[str, str]]:
    """Start temporary PostgreSQL and Redis servers, and yield their URLs as `Deployment` settings."""
    with Postgres() as postgres, Redis() as redis:
        yield {"database_url": postgres.create_database(), "broker_url": redis.url}


def submit_job(client: httpx2.Client, files: Iterable[Path | tuple[str, bytes]], **fields: Any) -> Json:
    parts = [("files", (file.name, file.read_bytes()) if isinstance(file, Path) else file) for file in files]
    job: Json = client.post("/jobs", files=parts, data=fields).raise_for_status().json()
    return job


def wait_for_job(
    client: httpx2.Client, job: Json, timeout_s: float = 300, max_interval_s: float = 0.2
) -> Json:
    """Poll until `job` has finished, and return its final state."""

    def is_job_finished() -> bool:
        # The list route omits the images, so polling it is cheap.
        query = {"after": job["id"] + 1, "limit": 1}
        return bool(client.get("/jobs", params=query).raise_for_status().json()["items"][0]["finished_at"])

    wait_until(is_job_finished, f"job {job['id']}", timeout_s, max_interval_s)
    result: Json = client.get(f"/jobs/{job['id']}").json()
    return result


def fetch_all_items(client: httpx2.Client, url: str | None) -> list[Json]:
    items = []
    while url:
        page = client.get(url).raise_for_status().json()
        items += page["items"]
        url = page["next"]
    return items

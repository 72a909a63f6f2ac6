"""Temporary PostgreSQL and Redis servers on free ports, run from the installed programs, also for tests."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psycopg
import redis


class MissingProgramError(Exception):
    pass


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until[Result](
    condition: Callable[[], Result | None],
    description: str,
    timeout_s: float = 180,
    max_interval_s: float = 0.2,
) -> Result:
    deadline, interval_s = time.monotonic() + timeout_s, 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s:g} s for {description}.")
        time.sleep(interval_s)
        interval_s = min(interval_s * 1.2, max_interval_s)
    return result


def find_program(name: str, package: str) -> str:
    # Debian keeps PostgreSQL's server programs off the PATH.
    directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    program_path = shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))
    if program_path is None:
        raise MissingProgramError(f"{name} is not installed (Debian package {package})")
    return program_path


class Postgres:
    def __init__(self) -> None:
        self._initdb, self._postgres = (find_program(name, "postgresql") for name in ("initdb", "postgres"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.port = find_free_port()

    def __enter__(self) -> Self:
        self._directory = Path(tempfile.mkdtemp(prefix="wiltwatch-postgres-"))
        if self._user:
            shutil.chown(self._directory, self._user)
        options = ["--username=wiltwatch", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        command = [self._initdb, "-D", ".", *options]
        subprocess.run(command, cwd=self._directory, user=self._user, check=True, stdout=subprocess.DEVNULL)
        self.start_server()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_server()
        shutil.rmtree(self._directory)

    def start_server(self) -> None:
        command = [self._postgres, "-D", ".", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self._directory, user=self._user, stdout=log, stderr=log
            )
        wait_until(self._is_ready, "PostgreSQL")

    def kill_server(self) -> None:
        """Shut down immediately, without a checkpoint, so that the next start runs crash recovery."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def create_database(self) -> str:
        name = f"db_{uuid.uuid4().hex}"
        with psycopg.connect(self._build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return self._build_url(name)

    def _build_url(self, name: str) -> str:
        return f"postgresql://wiltwatch@127.0.0.1:{self.port}/{name}"

    def _is_ready(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self._build_url("postgres")):
            return True
        return False


class Redis:
    """A Redis server without persistence, so that a restart loses every message."""

    def __init__(self) -> None:
        self._program = find_program("redis-server", "redis-server")
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self) -> Self:
        self.start_server()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_server()

    def start_server(self) -> None:
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready, "Redis")

    def kill_server(self) -> None:
        self._process.kill()
        self._process.wait()

    def flush_all(self) -> None:
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

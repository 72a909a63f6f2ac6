"""Tests of the compose file without a Docker engine: Compose resolves it; its commands run on the host."""

import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import httpx2
import psycopg
import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder

from testing.deployment import PYTHONPATH, ROOT
from testing.scenarios.end_to_end import run_main_job
from testing.services import find_free_port, wait_until
from wiltwatch.client import Client
from wiltwatch.server import KEEP_ALIVE_TIMEOUT_S

DOTENV_SECRETS = "POSTGRES_PASSWORD=0a1b2c3d\nREDIS_PASSWORD=4e5f6a7b\n"


@pytest.fixture
def run_compose_config(require_program, tmp_path):
    program = require_program("docker-compose", "docker-compose")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")

    def run_config(dotenv, *options, project="wiltwatch"):
        (tmp_path / ".env").write_text(dotenv)
        command = [program, "-p", project, "-f", "docker-compose.yml", *options, "config"]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    return run_config


@pytest.fixture
def compose_services(run_compose_config):
    result = run_compose_config(DOTENV_SECRETS, "--profile", "gpu", "--profile", "tls")
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["services"]


@pytest.mark.parametrize("lacking", ["POSTGRES_PASSWORD", "REDIS_PASSWORD"])
def test_compose_config_fails_without_password(run_compose_config, lacking):
    result = run_compose_config(re.sub(f"{lacking}.*", "", DOTENV_SECRETS))
    assert (result.returncode != 0, "set it in .env" in result.stderr) == (True, True)


def test_compose_publishes_only_loopback_api_and_tls_proxy(compose_services):
    published_profiles = {
        name: service.get("profiles") for name, service in compose_services.items() if "ports" in service
    }
    assert published_profiles == {"api": None, "proxy": ["tls"]}
    assert all("127.0.0.1" in str(port) for port in compose_services["api"]["ports"])
    assert all("healthcheck" in service for service in compose_services.values())


def test_compose_ignores_data_dir_from_dotenv(run_compose_config):
    services = yaml.safe_load(run_compose_config(f"{DOTENV_SECRETS}WILTWATCH_DATA_DIR=./mine\n").stdout)[
        "services"
    ]
    assert {services[name]["environment"]["WILTWATCH_DATA_DIR"] for name in ("api", "worker")} == {"/data"}


def test_gpu_worker_equals_worker_plus_gpu_reservation(compose_services):
    gpu_worker = compose_services["gpu-worker"]
    assert gpu_worker.pop("deploy")["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert (gpu_worker.pop("profiles"), gpu_worker) == (["gpu"], compose_services["worker"])


def test_remote_workers_override_binds_ports_to_private_address_only(run_compose_config):
    dotenv = f"{DOTENV_SECRETS}PRIVATE_ADDRESS=192.0.2.5\nSHARED_FOLDER=/srv/shared\n"
    services = yaml.safe_load(run_compose_config(dotenv, "-f", "deploy/remote-workers.yml").stdout)[
        "services"
    ]
    for name in ("postgres", "redis"):
        assert ["192.0.2.5" in str(port) for port in services[name]["ports"]] == [True]
    for name in ("api", "worker"):
        assert ["/srv/shared" in str(volume) for volume in services[name]["volumes"]] == [True]


def test_new_project_name_replaces_data_volumes_and_keeps_certificates(run_compose_config):
    def get_volume_names(project, dotenv=""):
        result = run_compose_config(DOTENV_SECRETS + dotenv, "--profile", "tls", project=project)
        volumes = yaml.safe_load(result.stdout)["volumes"]
        return {volume.get("name", f"{project}_{key}") for key, volume in volumes.items()}

    assert get_volume_names("wiltwatch") & get_volume_names("wiltwatch-restored") == {
        "wiltwatch_certificates"
    }
    assert "old_certificates" in get_volume_names("wiltwatch", "CERTIFICATES_VOLUME=old_certificates\n")


def test_docker_images_use_project_python_and_pinned_versions():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert (
        re.findall(r"^FROM python:([\d.]+)", dockerfile, re.M)
        == (ROOT / ".python-version").read_text().split()
    )
    assert re.findall(r"pip install (\S+ \S+)", dockerfile) == ["--constraint /wheel/constraints.txt"] * 2
    assert "!constraints.txt" in (ROOT / ".dockerignore").read_text().split()


def test_server_keeps_idle_connections_longer_than_caddy():
    (caddy_timeout_s,) = re.findall(r"keepalive (\d+)s", (ROOT / "deploy/Caddyfile").read_text())
    assert int(caddy_timeout_s) < KEEP_ALIVE_TIMEOUT_S


def test_docker_images_run_as_non_root_user(compose_services):
    stages = dict(
        re.findall(r"^FROM \S+ AS (\w+)(.*?)(?=^FROM|\Z)", (ROOT / "Dockerfile").read_text(), re.M | re.S)
    )
    for name in ("api", "worker"):
        assert re.findall(r"^USER (\w+)", stages[compose_services[name]["build"]["target"]], re.M) == [
            "wiltwatch"
        ]


def test_wheel_from_docker_build_context_contains_all_package_files(tmp_path):
    build_directory = tmp_path / "context"
    build_directory.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, build_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, build_directory)
    packages = [build_directory / "wiltwatch", *build_directory.glob("*/wiltwatch_*")]
    expected = {
        path.relative_to(package.parent).as_posix()
        for package in packages
        for path in package.rglob("*")
        if path.is_file()
    }
    assert len(expected) == sum(path.is_file() for path in build_directory.glob("*/**/*"))
    (wheel,) = WheelBuilder(str(build_directory)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
        assert [name for name in archive.namelist() if not name.startswith("wiltwatch")] == []
    assert {name.rpartition(".")[2] for name in expected} >= {"onnx", "html", "js", "po"}


class HostServiceRunner:
    """Runs compose services' commands on the host. Only hosts, ports and paths differ from a container."""

    def __init__(self, services, directory, postgres_port):
        self.services, self.directory, self.stack = services, directory, ExitStack()
        self.ports = {port: find_free_port() for port in (80, 443, 2020, 6379, 8000)} | {5432: postgres_port}

    def localize_text(self, text):
        text = re.sub(r"\b(?:api|postgres|redis)(?=:\d)|0\.0\.0\.0", "127.0.0.1", str(text))
        text = re.sub(
            r"(?<![\w.])\d+(?![\w.])", lambda match: str(self.ports.get(int(match[0]), match[0])), text
        )
        return text.replace("/etc/caddy", str(self.directory))

    def spawn_process(self, name, arguments, **options):
        programs = {"wiltwatch": [sys.executable, "-m", "wiltwatch"], "python": [sys.executable]}
        arguments = [*programs.get(arguments[0], arguments[:1]), *map(self.localize_text, arguments[1:])]
        service_environment = {
            key: self.localize_text(value) for key, value in self.services[name]["environment"].items()
        }
        path_environment = {
            "WILTWATCH_DATA_DIR": self.directory / "data",
            "HOME": self.directory,
            "PYTHONPATH": PYTHONPATH,
        }
        environment = {"PATH": os.environ["PATH"]} | service_environment | path_environment
        return subprocess.Popen(
            arguments, cwd=self.directory, env=environment, start_new_session=True, **options
        )

    def start_service(self, name, *extra_arguments):
        log = self.stack.enter_context((self.directory / f"{name}.log").open("w"))
        process = self.spawn_process(
            name, [*self.services[name]["command"], *extra_arguments], stdout=log, stderr=log
        )
        self.stack.callback(process.wait)
        self.stack.callback(os.killpg, process.pid, signal.SIGKILL)

    def is_service_healthy(self, name):
        kind, *arguments = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return (
            self.spawn_process(name, arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait()
            == 0
        )


def test_compose_commands_run_main_job_over_tls(
    compose_services, postgres, require_program, tmp_path, monkeypatch
):
    for program, package in (("caddy", "caddy"), ("wget", "wget"), ("redis-cli", "redis-server")):
        require_program(program, package)
    service_runner = HostServiceRunner(compose_services, tmp_path, postgres.port)
    caddyfile = service_runner.localize_text((ROOT / "deploy/Caddyfile").read_text())
    (tmp_path / "Caddyfile").write_text(caddyfile.replace("admin off", "admin off\n\tdefault_bind 127.0.0.1"))
    # Create the database, as the PostgreSQL image does on first start.
    with psycopg.connect(postgres.create_database(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {compose_services['postgres']['environment']['POSTGRES_DB']}")

    with service_runner.stack:
        assert not any(service_runner.is_service_healthy(name) for name in ("redis", "api", "proxy"))
        service_runner.start_service("redis", "--bind", "127.0.0.1")
        for name in ("api", "proxy"):
            service_runner.start_service(name)
        for name in ("postgres", "redis", "api", "proxy"):
            wait_until(lambda name=name: service_runner.is_service_healthy(name), f"{name} to be healthy")
        assert not service_runner.is_service_healthy("worker")
        service_runner.start_service("worker")

        create_key_command = ["wiltwatch", "keys", "create", "forester", "--role", "reviewer"]
        key = (
            service_runner.spawn_process("api", create_key_command, stdout=subprocess.PIPE, text=True)
            .communicate()[0]
            .strip()
        )
        wait_until(lambda: list(tmp_path.rglob("localhost.crt")), "the certificate")
        url, ca_certificate = (
            f"https://localhost:{service_runner.ports[443]}",
            next(tmp_path.rglob("root.crt")),
        )
        ssl_context, headers = (
            ssl.create_default_context(cafile=ca_certificate),
            {"Authorization": f"Bearer {key}"},
        )
        with httpx2.Client(
            base_url=url, headers=headers, verify=ssl_context, timeout=120, trust_env=False
        ) as client:
            assert run_main_job(client, tmp_path) >= 2
            assert client.get("/surveys/1/trees?limit=1").json()["next"].startswith((url, "/"))
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_certificate))
        with Client(url, key, patience_s=0) as upload_client:
            assert (
                upload_client.wait(upload_client.submit([tmp_path / "Caddyfile"])["id"])["failed_images"] == 1
            )
        assert service_runner.is_service_healthy("worker")
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert not any(secret in logs for secret in (key, *re.findall("=(.+)", DOTENV_SECRETS)))

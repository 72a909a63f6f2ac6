"""Startup of the web server and of its embedded runner or task dispatcher."""

import asyncio
import socket
import ssl
from contextlib import AbstractContextManager

import uvicorn
from cryptography.hazmat.primitives.serialization import Encoding
from fastapi import FastAPI

from wiltwatch.factory import create_app
from wiltwatch.logs import configure_logging
from wiltwatch.startup import open_context
from wiltwatch.tls import LocalAuthority, list_private_addresses
from wiltwatch_app.accounts import setup
from wiltwatch_app.api.authentication import CERTIFICATE_PATH, SETUP_PATH, SIGN_IN_PATH
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import UnavailableError
from wiltwatch_web.certificate import LocalHttps
from wiltwatch_worker.dispatch import Dispatcher
from wiltwatch_worker.embedded import run_embedded_workers
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner_process import exit_on_stop_signals

# Longer than the time for which a proxy reuses an idle connection (120 s in deploy/Caddyfile). Otherwise the
# proxy can send a request on a connection that the server is closing, and answers 502.
KEEP_ALIVE_TIMEOUT_S = 150


def run_server(host: str, port: int, https_port: int | None = None) -> None:
    configure_logging()
    listener = _create_listener(host, port, "--port")
    https_listener = None if https_port is None else _create_listener(host, https_port, "--https-port")
    context = open_context()
    app = create_app(context)
    servers = {listener: _create_server(app)}
    startup_message = _build_startup_message(context, listener)
    if https_listener:
        authority = LocalAuthority(context.settings.data_dir / "tls")
        servers[https_listener] = _create_server(app, authority.create_server_context())
        app.state.local_https = _describe_https(authority, https_listener)
        startup_message += _build_https_message(app.state.local_https, listener)
    # uvicorn re-raises the signal after its shutdown, which would skip the runner's shutdown.
    exit_on_stop_signals()
    with _create_task_executor(context):
        print(startup_message, flush=True)
        asyncio.run(_run_servers(servers), loop_factory=servers[listener].config.get_loop_factory())


async def _run_servers(servers: dict[socket.socket, uvicorn.Server]) -> None:
    """Run `servers` in one event loop. A stop signal ends the last, which re-raises it to the one before."""
    (listener, server), *other_servers = servers.items()
    tasks = [asyncio.create_task(other.serve([other_listener])) for other_listener, other in other_servers]
    await server.serve([listener])
    await asyncio.gather(*tasks)


def _create_server(app: FastAPI, ssl_context: ssl.SSLContext | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ssl_context_factory=(lambda *_arguments: ssl_context) if ssl_context else None,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_TIMEOUT_S,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def _describe_https(authority: LocalAuthority, listener: socket.socket) -> LocalHttps:
    host, port = listener.getsockname()[:2]

    def list_addresses() -> list[str]:
        addresses = (str(address) for address in list_private_addresses() if not address.is_loopback)
        return [address for address in addresses if host in ("0.0.0.0", address)]

    certificate_der = authority.certificate.public_bytes(Encoding.DER)
    return LocalHttps(port, certificate_der, authority.fingerprint, list_addresses)


def _build_https_message(https: LocalHttps, http_listener: socket.socket) -> str:
    http_port = http_listener.getsockname()[1]
    instructions = "".join(
        f"Set up a phone at http://{address}:{http_port}{CERTIFICATE_PATH}\n"
        for address in https.list_addresses()
    )
    return (
        f"\nHTTPS is on port {https.port}. The SHA-256 fingerprint of its certificate authority is\n"
        f"{https.fingerprint}\n"
    ) + (instructions or "Phones cannot connect: use --host 0.0.0.0, on a private IPv4 network.\n")


def _create_task_executor(context: AppContext) -> AbstractContextManager[None]:
    if context.settings.broker_url is None:
        return run_embedded_workers(context, HANDLERS, configure_logging)
    # Celery is slow to import and is not needed without a broker.
    from wiltwatch_worker.celery_app import Publisher, create_celery

    return Dispatcher(context, HANDLERS, Publisher(create_celery(context.settings))).run_in_background()


def _create_listener(host: str, port: int, port_option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            f"Choose another with --host or {port_option}."
        ) from None
    # Accepted sockets inherit TCP_NODELAY. Without it, small responses wait 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _build_startup_message(context: AppContext, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    base_url = f"http://{host}:{port}"
    with context.database.open_transaction() as db:
        if setup.is_setup_required(db):
            setup_url = f"{base_url}{SETUP_PATH}?token={setup.create_setup_token(db)}"
            instructions = f"Create the admin with this one-time link:\n\n  {setup_url}"
        else:
            instructions = f"Sign in at:\n\n  {base_url}{SIGN_IN_PATH}"
    return f"\nWiltwatch is running, with its data in {context.settings.data_dir}\n{instructions}\n"

"""wiltwatch serve: run the API, the pages and, if no broker is configured, the embedded runner."""

from typing import Annotated

import typer

from wiltwatch.garbage_collection import freeze_imports


def start_server(
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines connect.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    https_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="Also serve HTTPS on this port, with a certificate that phones install."
        ),
    ] = None,
) -> None:
    """Serve the API and the pages. The database is brought up to date first."""
    with freeze_imports():
        from wiltwatch import server

    server.run_server(host, port, https_port)

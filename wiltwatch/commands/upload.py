"""wiltwatch upload: upload a directory from a ground station."""

from pathlib import Path
from typing import Annotated

import typer

from wiltwatch.commands.options import LOCAL_URL, Crs, Gsd, Key, Survey, Url
from wiltwatch_app.core.errors import InvalidInputError


def upload_directory(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Subfolders are included.")],
    survey: Survey,
    key: Key,
    url: Url = LOCAL_URL,
    watch: Annotated[bool, typer.Option("--watch", help="Keep sending new files until stopped.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the jobs, and list what failed.")] = False,
    gsd: Gsd = None,
    crs: Crs = None,
    settle: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long a file must stay unchanged.")
    ] = 5,
) -> None:
    """Send a folder's images and side files. Run it again after any interruption: it resumes."""
    from wiltwatch.client.client import Client, list_job_errors
    from wiltwatch.client.terminal import open_terminal_progress

    if not watch:
        # In interactive use, a mistyped URL should fail immediately instead of being retried indefinitely.
        with Client(url, key, patience_s=0) as no_retry_client:
            no_retry_client.account()
    cache_path = Path(typer.get_app_dir("wiltwatch")) / "hashes.sqlite"
    with (
        open_terminal_progress() as progress,
        Client(url, key, progress=progress, hash_cache=cache_path) as client,
    ):
        if watch:
            progress.say(f"Watching {folder}. Stop with Ctrl-C.")
        result = client.upload_folder(folder, survey, gsd=gsd, crs=crs, settle_s=settle, watch=watch)
        jobs = [client.wait(job_id) for job_id in sorted(result.job_ids)] if wait else []
    if not (result.job_ids or result.problems):
        raise InvalidInputError(f"There is no JPEG, PNG or GeoTIFF image in {folder}.")
    print(f"Sent {result.sent}, already on the server {result.skipped}, not sent {len(result.problems)}.")
    if result.problems or any(list_job_errors(job) or job["status"] != "done" for job in jobs):
        raise typer.Exit(1)

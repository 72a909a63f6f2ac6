"""wiltwatch backup and wiltwatch restore."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from wiltwatch_app.backups.files import CopyResult


def create_backup(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")],
    reuse: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="An earlier backup to link unchanged files from."),
    ] = None,
) -> None:
    """Copy the database, the uploaded files and the models. The service may keep running."""
    from wiltwatch.startup import open_existing_context
    from wiltwatch_app.backups.backup import create_backup

    _print_copy_result(
        create_backup(open_existing_context(upgrade=False), folder, reuse), f"Backed up to {folder}"
    )


def restore_from_backup(
    folder: Annotated[
        Path,
        typer.Argument(exists=True, file_okay=False, help="A backup, or a data folder that uses SQLite."),
    ],
) -> None:
    """Fill an empty database and data folder from a backup. This also moves SQLite data into PostgreSQL."""
    from wiltwatch.startup import open_context
    from wiltwatch_app.backups.restore import restore_backup as restore_into

    context = open_context()
    _print_copy_result(restore_into(context, folder), f"Restored to {context.settings.data_dir}")


def _print_copy_result(result: CopyResult, summary: str) -> None:
    for error_message in result.error_messages:
        print(f"Error: {error_message}", file=sys.stderr)
    error_note = f", without the {len(result.error_messages)} above" if result.error_messages else ""
    print(
        f"{summary}: the database and {result.file_count} files ({result.size_bytes / 1e6:,.0f} "
        f"MB){error_note}."
    )
    if result.error_messages:
        raise typer.Exit(1)

"""The command line."""

import sys

import typer

from wiltwatch.commands import (
    average,
    backup,
    check_gpu,
    check_worker,
    detect,
    evaluate,
    import_labels,
    keys,
    password,
    serve,
    train,
    tune,
    upload,
    worker,
)
from wiltwatch_app.core.errors import WiltwatchError

cli = typer.Typer(
    help="Find pines killed by pine wilt disease in drone imagery, review them, and map them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
cli.command("serve")(serve.start_server)
cli.command("worker")(worker.start_worker)
cli.command("detect")(detect.detect_trees)
cli.command("upload")(upload.upload_directory)
cli.command("import")(import_labels.import_labels)
cli.command("train")(train.train_model)
cli.command("average")(average.average_models)
cli.command("tune")(tune.tune_model)
cli.command("evaluate")(evaluate.evaluate_model)
cli.command("backup")(backup.create_backup)
cli.command("restore")(backup.restore_from_backup)
cli.command()(check_gpu.check_gpu)
cli.command()(check_worker.check_worker)
cli.command("password")(password.reset_password)
cli.add_typer(keys.commands, name="keys")


def main() -> None:
    try:
        cli(prog_name="wiltwatch")
    except (WiltwatchError, OSError) as error:
        sys.exit(f"Error: {error}")

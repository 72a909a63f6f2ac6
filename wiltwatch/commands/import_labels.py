"""wiltwatch import: import existing labels as reviewed trees of a survey."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from wiltwatch.commands.options import LOCAL_URL, Background, Classes, Gsd, Key, Orientation, Survey, Url


def import_labels(
    labels: Annotated[Path, typer.Argument(exists=True, help="A VOC or YOLO folder or zip.")],
    survey: Survey,
    key: Key,
    url: Url = LOCAL_URL,
    classes: Classes = None,
    orientation: Orientation = None,
    background: Background = False,
    gsd: Gsd = None,
    partial: Annotated[
        bool,
        typer.Option("--partial", help="Some diseased trees are unlabelled: let the model search for them."),
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let a label replace a person's verdict or shape.")
    ] = False,
) -> None:
    """Import labels as reviewed trees. It needs a reviewer's key. Running it again adds nothing twice."""
    from wiltwatch.client.connection import Connection
    from wiltwatch.client.labels import upload_and_import_labels
    from wiltwatch.client.terminal import open_terminal_progress
    from wiltwatch_app.core.errors import ForbiddenError
    from wiltwatch_models.datasets.classes import parse_classes

    class_meanings = parse_classes(classes or [])
    options = {"survey": survey, "gsd": gsd, "complete": not partial, "overwrite": overwrite}
    options |= {"orientation": orientation, "background": background}
    with open_terminal_progress() as progress:
        connection = Connection(url, key, progress, retry_timeout_s=0)
        with closing(connection.http):
            if connection.request_json("GET", "/me")["role"] == "station":
                raise ForbiddenError("Importing labels needs a reviewer's or an admin's key.")
            report = upload_and_import_labels(connection, labels, class_meanings, options)
        for disagreement in report["disagreements"]:
            description = (
                f"its label says {disagreement['imported']}"
                if disagreement["about"] == "verdict"
                else "its label's shape differs"
            )
            progress.say(
                f"Tree {disagreement['number']} in {disagreement['image_name']} was "
                f"{disagreement['status']}, and {description}."
            )
    counts = ", ".join(
        f"{name} {report[name]}" for name in ("added", "updated", "unchanged", "kept", "overwritten")
    )
    print(f"Survey {report['survey_id']}, {report['labelled_images']} images. Trees {counts}.")
    if report["withdrawn"]:
        print(f"Labels of an earlier import that were taken back: {report['withdrawn']}.")
    if report["unlabelled_images"]:
        print(f"Images skipped because they have no label file: {report['unlabelled_images']}.")
    if report["kept"]:
        print("The trees that were kept disagree with their labels. To follow the labels, add --overwrite.")

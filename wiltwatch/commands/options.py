"""Options shared by several commands, and the loading of the datasets that they specify."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from wiltwatch_models.datasets.dataset import Dataset

LOCAL_URL = "http://127.0.0.1:8000"

Url = Annotated[str, typer.Option(envvar="WILTWATCH_URL", help="The server.")]
Key = Annotated[str, typer.Option(envvar="WILTWATCH_KEY", help="Safer in the environment.")]
Survey = Annotated[str, typer.Option(help="The survey's name. It is made if there is none.")]
Crs = Annotated[str | None, typer.Option(help="Of world files and eastings, such as EPSG:4527.")]
Gsd = Annotated[
    str | None, typer.Option(metavar="METRES", help="Metres a pixel, in place of what the images say.")
]
DatasetGsd = Annotated[
    float | None, typer.Option(min=0.001, max=1, help="Metres a pixel, where no manifest says. Else 0.08.")
]
Classes = Annotated[
    list[str] | None,
    typer.Option(
        "--class",
        metavar="NAME=MEANING",
        help="What a class means: diseased, lookalike or ignore. Repeat it.",
    ),
]
Orientation = Annotated[
    Literal["upright", "stored"] | None,
    typer.Option(
        help="Whether labels of a rotated photo were drawn on it upright, or as its file stores it."
    ),
]
Background = Annotated[
    bool, typer.Option("--background", help="Accept a set with no label: it shows no diseased tree.")
]


def open_datasets(
    paths: list[Path],
    gsd: float | None,
    classes: list[str] | None,
    orientation: Orientation = None,
) -> list[Dataset]:
    """Return one dataset per entry of `paths`. Repeated paths share one `Dataset` instance."""
    from wiltwatch_models.datasets.classes import parse_classes
    from wiltwatch_models.datasets.dataset import Dataset

    paths = [path.resolve() for path in paths]
    datasets_by_path = {
        path: Dataset(path, gsd, parse_classes(classes or []), orientation) for path in dict.fromkeys(paths)
    }
    return [datasets_by_path[path] for path in paths]

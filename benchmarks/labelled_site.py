"""An in-process server and a labelled data set, for the benchmarks that simulate a reviewer."""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from fastapi.testclient import TestClient

from testing.deployment import submit_job
from wiltwatch.factory import create_app
from wiltwatch_app.accounts import keys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.roles import Role
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, read_card, write_card
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.datasets.voc import VocObject
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner


@dataclass
class LabelledSite:
    client: httpx2.Client
    context: AppContext
    image_paths: list[Path]
    labels: dict[str, list[VocObject]]  # by image name
    gsd_m: float

    def run_tasks(self) -> None:
        runner = Runner(self.context, HANDLERS)
        while runner.run_next_task():
            pass

    def search_images(self, survey_name: str) -> int:
        """Submit and search every image. Return the survey's id."""
        job = submit_job(self.client, self.image_paths, survey=survey_name, gsd=self.gsd_m)
        self.run_tasks()
        if failed_count := self.client.get(f"/jobs/{job['id']}").json()["failed_images"]:
            raise SystemExit(f"{failed_count} of {len(self.image_paths)} images failed.")
        return int(job["survey_id"])


def build_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dataset", type=Path, help="A Pascal VOC directory with JPEGImages.")
    parser.add_argument("--model", type=Path, default=STARTER_DIRECTORY)
    parser.add_argument("--splits", nargs="+", default=["train", "val", "test"])
    parser.add_argument("--threshold", type=float, help="Replaces the model's, to queue weaker candidates.")
    return parser


@contextmanager
def open_labelled_site(options: argparse.Namespace) -> Iterator[LabelledSite]:
    """Yield a site with an empty database, for the `options` of `build_argument_parser`."""
    dataset = Dataset(options.dataset)
    names = {name for split in options.splits for name in dataset.list_names(split)}
    paths = sorted(path for path in (options.dataset / "JPEGImages").iterdir() if path.stem in names)
    labels = {path.name: list(dataset.read_example(path.stem).objects) for path in paths}
    with TemporaryDirectory() as directory:
        model_directory = shutil.copytree(options.model, Path(directory, "model"))
        card = read_card(model_directory)
        card.threshold = options.threshold or card.threshold
        write_card(card, model_directory)
        print(
            f"Model {card.version}, threshold {card.threshold}, data {list(card.provenance.training_tiles)}"
        )
        settings = Settings(
            data_dir=Path(directory, "data"), model_dir=model_directory, database_url=None, broker_url=None
        )
        context = AppContext(settings)
        migrate_database(context.database)
        with context.database.open_transaction() as db:
            _, key = keys.create_api_key(db, "reviewer", Role.REVIEWER)
        with TestClient(create_app(context), headers={"Authorization": f"Bearer {key}"}) as client:
            yield LabelledSite(client, context, paths, labels, card.architecture.gsd_m)

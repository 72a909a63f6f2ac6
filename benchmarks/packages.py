"""Measures the CPU time and size of each package of a work order, and of importing its results."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from fastapi.testclient import TestClient
from sqlalchemy import update

from testing.survey_factory import create_survey_with_trees, write_photo
from wiltwatch.factory import create_app
from wiltwatch_app.accounts import keys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.roles import Role
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_app.db.trees import Tree, TreeStatus
from wiltwatch_app.fieldwork.packages.service import PackageFormat


def measure_packages(tree_count: int = 2000, trees_per_photo: int = 100) -> None:
    """The first request of a format renders its pictures or tiles, and the second finds them cached."""
    with TemporaryDirectory() as directory:
        context = AppContext(Settings(data_dir=Path(directory, "data"), database_url=None, broker_url=None))
        migrate_database(context.database)
        write_photo(photo_path := Path(directory, "photo.jpg"))
        images = create_survey_with_trees(context, photo_path, tree_count, "packages", trees_per_photo)
        with context.database.open_transaction() as db:
            db.execute(update(Tree).values(status=TreeStatus.CONFIRMED))
            keys.create_api_key(db, "crew", Role.CREW)
            _, secret = keys.create_api_key(db, "office", Role.REVIEWER)
        with TestClient(create_app(context), headers={"Authorization": f"Bearer {secret}"}) as client:
            response = client.post(
                f"/surveys/{images[0].survey_id}/work-orders", json={"crew": "crew", "filter": {}}
            )
            _print_measurements(client, f"/work-orders/{response.raise_for_status().json()['id']}")
        context.database.engine.dispose()


def _print_measurements(client: TestClient, order_url: str) -> None:
    for package_format in PackageFormat:
        for label in ("first", "cached"):
            started_s = time.process_time()
            content = client.get(f"{order_url}/exports/{package_format}").raise_for_status().content
            elapsed_s = time.process_time() - started_s
            print(f"{package_format} {label}: {elapsed_s:.1f} s, {len(content) / 1e6:.1f} MB")
    trees = client.get(f"{order_url}/trees").json()["items"]
    results = "number,finding\n" + "".join(f"{tree['number']},felled\n" for tree in trees)
    for _ in range(2):
        started_s = time.process_time()
        response = client.post(f"{order_url}/results", files={"file": ("results.csv", results)})
        print(
            f"results {response.raise_for_status().json()['counts']}: {time.process_time() - started_s:.1f} s"
        )


if __name__ == "__main__":
    typer.run(measure_packages)

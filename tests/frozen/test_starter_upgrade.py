"""An installation of 0.1.0, whose surveys were searched by an earlier built-in model."""

import json
import shutil
from pathlib import Path

from fastapi.testclient import TestClient

from testing.deployment import fetch_all_items
from wiltwatch.factory import create_app
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_models.core.model_card import read_card
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner

NOTICE = "Images searched by an earlier model: 3."


def load_decided_trees(client):
    """Return the state and records of each tree that has a verdict, by number."""
    return {
        tree["number"]: [
            [tree[name] for name in ("id", "status", "verdict_id", "stage", "reason", "felled")],
            *(
                client.get(f"/trees/{tree['id']}/{name}").json()
                for name in ("verdicts", "corrections", "field-records")
            ),
        ]
        for tree in fetch_all_items(client, "/surveys/1/trees")
        if tree["verdict_id"]
    }


def test_upgrade_announces_outdated_survey_and_rerun_keeps_every_verdict(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0001.zip"), tmp_path)
    context = AppContext(Settings(data_dir=tmp_path / "data", database_url=None, broker_url=None))
    migrate_database(context.database)
    headers = {"Authorization": f"Bearer {json.loads((tmp_path / 'expected.json').read_text())['key']}"}
    with TestClient(create_app(context), headers=headers) as client:
        for tree_id, decision in ((1, "confirmed"), (7, "rejected"), (14, "unsure")):
            client.post(f"/trees/{tree_id}/verdicts", json={"decision": decision}).raise_for_status()
        decided_trees = load_decided_trees(client)
        assert len(decided_trees) == 6
        assert [
            (survey["id"], survey["images"]) for survey in fetch_all_items(client, "/outdated-surveys")
        ] == [(1, 3)]
        assert all(NOTICE in client.get(url).text for url in ("/ui", "/ui/surveys/1"))

        assert client.post("/surveys/1/rerun").json() == {"model_version": read_card().version, "images": 3}
        runner = Runner(context, HANDLERS)
        while runner.run_next_task():
            pass
        assert {item["model_version"] for item in fetch_all_items(client, "/jobs/1/detections")} == {
            read_card().version
        }
        assert load_decided_trees(client) == decided_trees
        assert fetch_all_items(client, "/outdated-surveys") == []
        assert "outdated-notice" not in client.get("/ui").text

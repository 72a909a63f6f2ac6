"""Runs schemathesis against every route of a deployment."""

import os
import re
import subprocess
import sys
from pathlib import Path

from testing.deployment import PYTHONPATH, Deployment, fetch_all_items, submit_job, wait_for_job
from testing.traffic import write_flight

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# A generated webhook URL would make the server send requests to an arbitrary host.
EXCLUDED_ROUTES_PATTERN = "^(POST|PUT|PATCH) .*webhook"
DESTRUCTIVE_ROUTES_PATTERN = r"^DELETE /(jobs|surveys)/\{\w+\}$|/move$"


def fuzz_api(deployment: Deployment, directory: Path, phases: str, max_examples: int, seed: int) -> list[str]:
    """Return the report of each failed schemathesis run. Path parameters are real ids, to avoid 404s."""
    admin_client = deployment.create_client("admin", "fuzzer")
    photos = write_flight(directory / "photos", 4, seed)
    earlier_job, job = (
        wait_for_job(admin_client, submit_job(admin_client, photos, survey=f"Fuzz {survey_number}"))
        for survey_number in (1, 2)
    )
    key = admin_client.post("/keys", json={"name": "fuzzed", "role": "station"}).json()
    # With generated values for these two ids, the fuzzer could revoke its own access.
    disposable_ids = {"user_id": key["account_id"], "key_id": key["id"]}
    path_parameters = disposable_ids | {
        "survey_id": job["survey_id"],
        "earlier_id": earlier_job["survey_id"],
        "job_id": job["id"],
        "image_id": job["images"][0]["id"],
        "tree_id": fetch_all_items(admin_client, f"/surveys/{job['survey_id']}/trees")[0]["id"],
    }
    reports = []
    for selection in (
        ["--exclude-name-regex", f"{EXCLUDED_ROUTES_PATTERN}|{DESTRUCTIVE_ROUTES_PATTERN}"],
        ["--include-name-regex", DESTRUCTIVE_ROUTES_PATTERN],
    ):
        config_path = directory / "schemathesis.toml"
        config_path.write_text(
            "[parameters]\n"
            + "".join(f'"path.{name}" = {row_id}\n' for name, row_id in path_parameters.items())
        )
        result = subprocess.run(
            [
                *(
                    sys.executable,
                    "-m",
                    "schemathesis.cli",
                    "--config-file",
                    config_path,
                    "--no-color",
                    "run",
                ),
                f"{deployment.url}/openapi.json",
                *("--header", f"Authorization: {admin_client.headers['Authorization']}"),
                *("--checks", CHECKS, "--phases", phases, "--suppress-health-check", "all"),
                *("--max-examples", str(max_examples), "--seed", str(seed), "--request-timeout", "120"),
                "--no-shrink",
                *selection,
            ],
            cwd=directory,
            env=os.environ
            | {"PYTHONPATH": PYTHONPATH, "SCHEMATHESIS_HOOKS": "testing.scenarios.conformance_hooks"},
            capture_output=True,
            text=True,
        )
        print(*re.findall(r"Tested: \d+|\d+ generated, .*", result.stdout), sep=" routes; ", flush=True)
        if result.returncode:
            reports.append(result.stdout + result.stderr)
    admin_client.get("/me").raise_for_status()
    return reports

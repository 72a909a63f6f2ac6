import json
import logging

import pytest

from testing.services import wait_until
from wiltwatch.logs import configure_logging


@pytest.mark.parametrize(
    "text",
    [
        "ww_SECRET-0123456789_abcdefghijklmnopqrstuv",
        "whsec_SECRET+/0123=",
        "Cannot connect to redis://:SECRET@redis:6379/0",
        "postgresql://wiltwatch:p@SECRET@db/wiltwatch",
        "host=db password=SECRET user=wiltwatch",
        "/ui/setup?token=SECRET",
        "Failing row contains ($argon2id$v=19$m=65536,t=3,p=4$SECRET$SECRET)",
    ],
)
def test_logging_redacts_secret_in_library_error(monkeypatch, capsys, text):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setenv("WILTWATCH_LOG_LEVEL", "warning")
    configure_logging()
    logging.captureWarnings(False)
    logger = logging.getLogger("a.library")
    logger.error('Said "%s"\nand more', text, exc_info=ValueError(text), extra={"path": text})
    line = capsys.readouterr().err
    record = json.loads(line)
    assert ("SECRET" in line, record["level"]) == (False, "ERROR")
    assert all("[hidden]" in record[field] for field in ("message", "traceback", "path"))


def test_request_log_is_json_with_account_and_without_key_or_query(default_server):
    client = default_server.create_client("admin", "logged")
    client.post(
        "/users?note=in-the-query", json={"name": "Lin", "role": "reviewer", "password": "needles and cones"}
    )
    log_path = default_server.server.log_path
    line = wait_until(
        lambda: [log_line for log_line in log_path.read_text().splitlines() if '"logged"' in log_line],
        "the record",
    )[0]
    expected = {"level": "INFO", "method": "POST", "path": "/users", "status": 201, "account": "logged"}
    assert json.loads(line).items() >= expected.items()
    for secret in (client.headers["Authorization"].split()[1], "needles and cones", "in-the-query"):
        assert secret not in log_path.read_text()

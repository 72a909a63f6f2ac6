from testing.deployment import Deployment
from testing.scenarios.conformance import fuzz_api


def test_schemathesis_finds_no_5xx_or_schema_violation(tmp_path):
    """A short run of the conformance benchmark, on a dedicated server because fuzzing mutates its data."""
    with Deployment(tmp_path) as deployment:
        reports = fuzz_api(deployment, tmp_path, "examples,fuzzing", max_examples=3, seed=1)
    assert not reports, "\n".join(reports)

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.soak
def test_generated_requests_meet_no_server_error_and_answers_match_the_schema(site):
    site.repo()
    server = site.serve(GCLANE_FORGE="plain")
    server.wait(server.press("alice/app"))
    checked = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {server.token}"),
            *("--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"),
            *("--phases", "coverage,fuzzing", "--max-examples", "15", "--seed", "1"),
            *("--suppress-health-check", "all"),
        ],
        cwd=site.home,
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "Traceback" not in server.log.read_text()

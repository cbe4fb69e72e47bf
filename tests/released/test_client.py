"""The released Client against today's server. It is taken from the history, so a shallow clone lacks it."""

import subprocess
import sys
from pathlib import Path

from tests.support.programs import lacking
from tests.support.repos import try_git

PROGRAM = """
import sys, gclane
assert gclane.__file__.startswith(sys.argv[3])
with gclane.Client(*sys.argv[1:3]) as client:
    assert client.restore("alice/app").bytes_restored == 0
    for job in (client.gc("alice/app"), client.inspect("alice/app")):
        assert client.wait(job.id).report
    client.repos(), client.plan("alice/app"), client.scan(), client.alerts(), client.pause(), client.lanes()
    print(*sorted(job.id for job in client.jobs().items + client.history().items))
"""


def test_it_meets_only_kinds_that_it_knows(site):
    archive = try_git(Path(__file__).parents[2], "archive", "4c0d8e0", "src")
    if archive.returncode:
        lacking("the project's history")
    subprocess.run(["tar", "-x", "-C", site.home], input=archive.stdout, check=True)
    site.repo()
    server, source = site.serve(), site.home / "src"
    command = [sys.executable, "-c", PROGRAM, server.url, server.token, source]
    ran = subprocess.run(command, cwd=source, capture_output=True, text=True)
    assert ran.stdout.split() == ["gc-1", "gc-1", "inspect-1", "inspect-1"], ran.stderr

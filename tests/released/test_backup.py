"""A backup in format 1 comes back whole, and takes further snapshots."""

import subprocess
from pathlib import Path

from tests.support.lfs import checked_out
from tests.support.repos import git
from tests.tasks.damage.harm import complaint


def test_format_1(site):
    site.env["GCLANE_BACKUP_DIR"] = str(site.home / "backup")
    archive = Path(__file__).with_name("backup-1.tar.gz")
    subprocess.run(["tar", "--no-same-owner", "-xf", archive], cwd=site.home, check=True)
    site.said("backup", "restore", "--all")
    repo = site.root / "alice/app.git"
    assert not complaint(repo) and checked_out(repo) == b"A model"
    site.said("restore", "alice/app", "--ref", "topic", "--at", "1")
    assert git(repo, "rev-list", "--count", "topic") == "1"
    site.said("backup", GCLANE_BACKUP_KEEP="3 last")
    assert "3 snapshots would come back whole" in site.said("backup", "verify")

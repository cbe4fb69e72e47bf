"""A backup that somebody has edited, with every checksum made right, leads nowhere outside the target."""

from dataclasses import replace

import pytest

from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import read_rows, readable_snapshots, write_snapshot
from tests.support.repos import git
from tests.tasks.backup.rig import APP, back_up, restored

FOLDER = "folder\t755\t0\t0\t0\t0\t0\t\t{}"
FILE = "file\t4755\t0\t0\t1\t0\t0\t{id}\t"
LINK = "link\t777\t0\t0\t0\t0\t0\t{outside}\t"


def edit(site, *, name=None, **lines):
    """Add a snapshot with another name for the repository, or more lines in one of its lists."""
    folder = BackupFolder(str(site.home / "backup"))
    with folder.locked(lambda: None):
        snapshot = next(readable_snapshots(folder))
        (row,) = read_rows(folder, snapshot).values()
        values = {"id": folder.add([b"x"]), "outside": site.home / "outside", "tip": "0" * 40}

        def extended(id, key):
            all_lines = (*folder.lines(id), *(line.format(**values) for line in lines.get(key, ())))
            return folder.add((f"{line}\n".encode() for line in all_lines), twice=True)

        row = row._replace(refs=extended(row.refs, "refs"), files=extended(row.files, "files"))
        line = row.line.replace(row.name.encode(), (name or row.name).format(**values).encode())
        changes = {
            "list": folder.add([line], twice=True),
            "root_files": extended(snapshot.root_files, "root"),
        }
        write_snapshot(folder, replace(snapshot, number=2, **changes))


@pytest.mark.parametrize(
    "edits",
    [
        {"name": "../outside/app.git"},
        {"name": "{outside}/app.git"},
        {"name": "\\x2e\\x2e/outside/app.git"},
        {"name": "zoe/app.git", "root": [LINK + "zoe"]},
        {"root": [FILE + "../outside/file"]},
        {"root": [LINK + "zoe", FILE + "zoe/file"]},
        {"files": [LINK + "z", FOLDER.format("z"), FILE + "z/file"]},
        {"files": [FOLDER.format("z"), FILE + "z/../../../../outside/file"]},
        {"refs": ["ref:refs/heads/main refs/../../../../outside/file"]},
    ],
    ids=str,
)
def test_no_name_leads_outside_the_target(site, edits):
    site.repo(), (outside := site.home / "outside").mkdir()
    back_up(site)
    edit(site, **edits)
    assert site.run("backup", "restore", "--all", "--to", site.home / "out").returncode in (1, 2)
    assert not list(outside.iterdir())


def test_no_saved_hook_or_config_is_run_and_no_file_is_setuid(site):
    repo, ran = site.repo(), site.home / "ran"
    (repo / "hooks").mkdir()
    (hook := repo / "hooks/reference-transaction").write_text(f"#!/bin/sh\ntouch {ran}\n")
    hook.chmod(0o755)
    git(repo, "config", "core.fsmonitor", hook)
    back_up(site)
    edit(site, files=[FILE + "zz"])
    for config in site.home.glob("backup/families/*/config"):
        config.write_text("[not a config")
    site.said("backup", "restore", APP, "--to", out := site.home / "elsewhere")
    assert not ran.exists() and (out / "alice/app.git/zz").stat().st_mode & 0o7777 == 0o755


def test_a_newer_format_is_left_alone(site):
    site.repo()
    back_up(site)
    restored(site)
    (site.home / "backup/FORMAT").write_text("gclane backup 2 0123456789abcdef\n")
    for command in (["backup"], ["backup", "verify"], ["backup", "restore", "--all", "--to", "again"]):
        assert "newer gclane" in site.said(*command, status=2)

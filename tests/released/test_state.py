"""State that a released gclane wrote opens whole."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from gclane.db.database import MIGRATIONS
from gclane.state import state_folder
from tests.support.repos import git

TOKENS = {
    "alice": "gclane_dd79219bbbba5f60e3e668f358df36082b7c656a238540e4",
    "purged bob": "gclane_27e70d954baa20f5c4d9e796eecb0e20c374396fdd6e2a8c",
    "later bob": "gclane_2676d23cda2faf30f4b4bd5616235f31c782044dd39f6370",
}


def write_state(site, schema):
    with closing(sqlite3.connect(state_folder(site.env["GCLANE_STATE"], str(site.root)) / "state.db")) as old:
        old.executescript("CREATE TABLE migrations (number INTEGER PRIMARY KEY)")
        old.executemany("INSERT INTO migrations VALUES (?)", [(number + 1,) for number in range(schema)])
        for script in (*MIGRATIONS[:schema], Path(__file__).with_name(f"state-{schema:03}.sql")):
            old.executescript(script.read_text())


def test_jobs_history_and_tokens_of_schema_3(site):
    site.repo()
    write_state(site, 3)
    server = site.serve(GCLANE_HISTORY="100y")
    unknown = server.job({"id": "gc-4"})  # it was queued, and nothing says with which settings
    assert (unknown["state"], unknown["order"]["full"]) == ("cancelled", True) and "again" in unknown["error"]
    assert unknown in server.http.get("/v1/history").json()["items"]
    assert server.wait(server.press("alice/app"))["id"] == "gc-5"
    assert server.job({"id": "inspect-1"})["report"]["total"] == 73728
    assert server.job({"id": "purge-1"})["report"]["repos_removed"] == 1
    alice, purged, later = map(server.client, TOKENS.values())
    assert alice.get("/v1/jobs/gc-1").json()["report"]["bytes_after"] == 73728
    assert purged.get("/v1/history").status_code == 401
    assert [job["id"] for job in later.get("/v1/history").json()["items"]] == ["gc-3"]


def test_history_of_schema_5(site):
    site.repo()
    write_state(site, 5)
    jobs = {job["id"]: job for job in site.json("history", GCLANE_HISTORY="100y")}
    assert jobs.keys() == {"check-1", "restore-1", "inspect-1", "erase-1", "repair-1"}
    assert jobs["inspect-1"]["report"]["total"] == 118784 and jobs["repair-1"]["error_code"] == "damaged"
    assert site.json("check")[0]["id"] == "check-2"


def test_the_record_that_commit_e60a352_wrote(site):
    stored, repo = Path(__file__).with_name("record-005"), site.repo(commits=0)
    git(repo, "fast-import", "--quiet", stdin=(stored / "history.fast-import").read_bytes())
    git(repo, "branch", "-D", "one", "two", "three")
    shutil.copytree(stored, repo / "gclane", ignore=shutil.ignore_patterns("history.*"))
    said = site.said("status", GCLANE_GRACE="10y")
    assert "A ref is empty or garbled" in said and "had 3 of its 4 refs" in said
    site.said("restore", "alice/app", "--event", "1")
    assert git(repo, "branch", "--format=%(subject)").split() == ["First", "One", "Three", "Two"]

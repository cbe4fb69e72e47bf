"""A server backs up unasked, says when that needs attention, and lets owners have their own branches."""

import shutil

from tests.support.repos import add_commit, git
from tests.support.waiting import eventually
from tests.tasks.backup.rig import APP, back_up, refs_and_head, small_disk


def alerts(server):
    return {alert["code"] for alert in server.http.get("/v1/alerts").json()} - {"auto-gc"}


def test_it_backs_up_and_verifies_on_schedule(site):
    site.repo()
    with small_disk(site.home / "backup", "5m"):
        server = site.serve(GCLANE_AUTO="true")
        verify = eventually(lambda: server.http.get("/v1/history?kind=backup-verify").json()["items"])[0]
        assert verify["state"] == "done" and verify["report"]["restored"] == [f"{APP}.git"]
        assert [row["repositories"] for row in server.http.get("/v1/backups").json()["items"]] == [1]
        assert not alerts(server) and "gclane_backup_needs_attention 0" in server.http.get("/metrics").text
        server.stop()


def test_no_backup_an_overdue_one_and_one_on_the_same_disk_are_each_said(site):
    site.repo()
    assert site.said("status", GCLANE_BACKUP_DIR="").count("no backup") == 1
    assert "There is no snapshot" in site.said("status")
    back_up(site)
    site.constants["gclane.maintenance.backup.attention.LATE_SECONDS"] = -2 * 86400
    server = site.serve()
    assert alerts(server) == {"backup-overdue", "backup-same-disk"}
    assert "gclane_backup_needs_attention 1" in server.http.get("/metrics").text
    assert "same disk as the repositories" in site.said("doctor", status=1)


def test_an_owner_gets_her_own_branch_and_only_an_admin_the_rest(site):
    tip = add_commit(repo := site.repo(), "topic")
    before = refs_and_head(other := site.repo("bob/other.git"))
    back_up(site)
    git(repo, "branch", "-D", "topic"), git(repo, "prune"), shutil.rmtree(other)
    server = site.serve()
    alice, bob = server.owner("alice"), server.owner("bob")
    branch, whole = {"repo": APP, "ref": "topic", "at": "today"}, {"repos": ["bob/other"]}
    assert bob.post("/v1/queues/restore/jobs", json=branch).status_code == 404
    assert server.wait(alice.post("/v1/queues/restore/jobs", json=branch).json())["state"] == "done"
    assert git(repo, "rev-parse", "topic") == tip
    for kind, body in (("backup", {}), ("backup-verify", {}), ("backup-restore", whole)):
        assert bob.post(f"/v1/queues/{kind}/jobs", json=body).status_code == 403
    assert alice.get("/v1/backups").status_code == 403
    assert "other" not in alice.get("/v1/lost").text + alice.get("/v1/alerts").text
    assert "repo-deleted" in alerts(server)
    assert (
        server.wait(server.http.post("/v1/queues/backup-restore/jobs", json=whole).json())["state"] == "done"
    )
    assert refs_and_head(other) == before
    eventually(lambda: "repo-deleted" not in alerts(server))


def test_the_preview_of_a_purge_says_until_when_the_backup_keeps_it(site):
    site.repo()
    assert "until its snapshots run out, by " in site.said(
        "purge", "alice", "--dry-run", GCLANE_FORGE="plain"
    )

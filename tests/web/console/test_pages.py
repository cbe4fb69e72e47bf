"""What the pages say, and to whom. These need no browser."""

import html
import itertools
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from gclane.schemas import Page
from gclane.tasks.registry import TASKS
from gclane.web.console.charts import with_gaps
from gclane.web.console.pages import ROWS
from tests.support.repos import add_commit, git, make_repo
from tests.support.waiting import eventually


def words(answer):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", answer.text)).split())


def test_errors_are_pages_and_the_api_keeps_its_problems(site):
    site.repo("bob/secret.git")
    server = site.serve()
    alice = server.owner("alice")
    for path, status in {
        "/repo?name=bob/secret.git": 404,
        "/repo?name=%00": 404,
        "/repo-plan?name=bob/secret.git": 404,
        "/history?repo=bob/secret.git": 404,
        "/purge": 403,
        "/purge-preview?account=bob": 403,
        "/?sort=colour": 422,
        "/?pin=x": 422,
        "/queue?offset=-1": 422,
    }.items():
        answer = alice.get(path)
        assert (answer.status_code, answer.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert "secret" not in alice.get("/?pin=0:bob/secret.git").text
    assert alice.get("/v1/nothing", headers={"Accept": "text/html"}).json()["status"] == 404
    assert not {"/", "/queue", "/sign-in"} & server.http.get("/openapi.json").json()["paths"].keys()


def test_sign_in_wants_the_header_and_leads_only_into_the_console(site):
    server = site.serve()
    stranger = server.client()
    assert stranger.post("/sign-in", json={"secret": server.token}).status_code == 403
    assert (
        stranger.get("/history?state=failed").headers["Location"] == "sign-in?next=history%3Fstate%3Dfailed"
    )
    for elsewhere in ("//example.invalid", "https://example.invalid", "javascript:1", "../up"):
        assert 'data-next="./"' in stranger.get("/sign-in", params={"next": elsewhere}).text


def test_a_failing_repository_is_named_on_every_page_of_the_list(site):
    (site.repo("zoo/broken.git") / "gc.pid").write_text("1 another-box")
    for number in range(ROWS):
        make_repo(site.root / f"alice/app{number}.git", commits=0)
    server = site.serve()
    error = server.wait(server.press("zoo/broken"))["error"]

    first = words(server.http.get("/"))
    assert (
        "The last gc failed in 1 repository: zoo/broken.git" in first
        and f"1 to {ROWS} of {ROWS + 1}" in first
    )
    for path in (f"/?offset={ROWS}", "/repo?name=zoo/broken.git", "/history?state=failed"):
        assert error[:30] in words(server.http.get(path))
    assert "gc-1" not in server.http.get("/history?state=done").text
    assert "zoo" not in server.owner("alice").get("/").text


def test_alerts_are_for_admins(site):
    site.repo()
    server = site.serve()
    alert = eventually(lambda: server.http.get("/v1/alerts").json())[0]["message"]
    assert alert in words(server.http.get("/history"))
    assert alert not in words(server.owner("alice").get("/history"))


def test_the_purge_page_says_how_to_turn_it_on(site):
    page = words(site.serve().http.get("/purge?account=bob"))
    assert "Purge is off" in page and "GCLANE_FORGE=plain" in page


def test_admins_see_every_lane_once_there_are_several(site):
    server = site.serve()
    assert "Every lane" not in server.http.get("/queue").text
    with closing(sqlite3.connect(next(site.home.rglob("state.db")))) as database, database:
        database.execute("INSERT INTO lines (lane, kind, paused) VALUES ('disk-two', 'gc', 1)")
    page = words(server.http.get("/queue"))
    assert "disk-two Garbage collections: paused" in page and "this one" in page
    assert "disk-two" not in server.owner("alice").get("/queue").text


def test_the_gaps_and_an_owners_jobs_make_up_the_whole_line():
    for running, *queued in itertools.product(("mine", "theirs", None), *[("mine", "theirs")] * 4):
        line = [(None, running)] * bool(running) + list(enumerate(queued))
        mine = [SimpleNamespace(position=position) for position, whose in line if whose == "mine"]
        status = SimpleNamespace(running=int(bool(running)), queued=len(queued))
        rows = with_gaps(status, Page(mine, None), is_first=True)
        spelled = [who for row in rows for who in (["theirs"] * row if isinstance(row, int) else ["mine"])]
        assert spelled == [whose for _, whose in line]


def test_a_finished_job_of_every_kind_shows_on_every_page(site):
    add_commit(repo := site.repo(), "topic")
    git(site.root, "clone", "-q", "--bare", "--shared", repo, "alice/fork.git")
    site.repo("bob/old.git")
    server = site.serve(GCLANE_BACKUP_DIR=str(site.home / "backup"), GCLANE_FORGE="plain")
    site.said("lost", "alice/app")
    git(repo, "branch", "-D", "topic")
    own = {"repo": "alice/app"}
    requests = dict.fromkeys(("gc", "inspect", "lost-search", "check", "repair"), own) | {
        "gc-preview": own | {"full": True},
        "restore": own | {"ref": "topic"},
        "detach": {"repo": "alice/fork"},
        "find": {"path": "data"},
        "erase": {"path": "none", "dry_run": True},
        **{kind: {} for kind in ("share", "lfs-prune", "space", "backup", "backup-verify")},
        "purge": {"account": "bob", "confirm": "bob"},
        "backup-restore": {"repos": ["bob/old"]},
    }
    assert requests.keys() == TASKS.keys()
    for kind, request in requests.items():
        asked = server.http.post(f"/v1/queues/{kind}/jobs", json=request)
        assert asked.is_success, asked.text
        assert (job := server.wait(asked.json()))["report"], job
        for path in ("/", "/queue", "/history", "/repo?name=alice/app.git", "/space", "/backups", "/erase"):
            assert server.http.get(path).status_code == 200, (kind, path)
        assert server.http.get("/job", params={"id": job["id"]}).status_code == 200, kind

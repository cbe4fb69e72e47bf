import re
import subprocess

from tests.support.programs import need
from tests.support.repos import add_commit, backdate, git


def test_a_gc_does_not_reset_the_idle_column(site):
    add_commit(repo := site.repo(), "master")
    backdate(repo, 100)
    (config := site.home / "cgitrc").write_text(f"cache-size=0\nscan-path={site.root}\n")

    def idle():
        env = {"CGIT_CONFIG": str(config), "QUERY_STRING": ""}
        page = subprocess.run([need("cgit.cgi", "/usr/lib/cgit")], env=env, capture_output=True, text=True)
        return re.findall(r"class='age-\w+'[^>]*>([^<]*)", page.stdout)

    assert idle() == ["3 months"]
    assert "pack-refs" in site.run("gc", "alice/app").stdout and idle() == ["3 months"]


def test_packed_refs_never_changes_and_keeps_its_time(site):
    add_commit(repo := site.repo(), "topic")
    site.said("gc", "alice/app")
    add_commit(repo)
    git(repo, "update-ref", "-d", "refs/heads/topic")  # this rewrites packed-refs, after the last push
    backdate(repo, 1)
    before = (repo / "packed-refs").stat()
    site.said("gc", "alice/app")
    after = (repo / "packed-refs").stat()
    assert after.st_size == before.st_size and int(after.st_mtime) > int(before.st_mtime)

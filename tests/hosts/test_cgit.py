import re
import subprocess

from tests.support.programs import need
from tests.support.repos import add_commit, backdate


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

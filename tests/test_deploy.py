import os
import re
import subprocess
import tomllib
from pathlib import Path

from gclane.queue.boxlock import DEFAULT_LOCK, BoxLock
from gclane.settings import KEYS, Settings, load_settings
from tests.support.programs import need, need_root
from tests.support.servers import GCLANE

DEPLOY = Path(__file__).parents[1] / "deploy"
UNIT = (DEPLOY / "gclane.service").read_text()
CONFIG = (DEPLOY / "config.toml").read_text()


def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    (unit := tmp_path / "gclane.service").write_text(UNIT.replace("/opt/gclane/bin/gclane", GCLANE))
    verified = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0, verified.stderr
    assert "gclane.service" not in verified.stdout + verified.stderr  # an unknown key is only a warning


def test_the_unit_can_write_the_root_and_the_state_of_the_config():
    unit, config = dict(re.findall(r"(?m)^(\w+)=(.*)", UNIT)), tomllib.loads(CONFIG)
    assert config == {"root": unit["ReadWritePaths"], "state": "/var/lib/" + unit["StateDirectory"]}


def test_tmpfiles_makes_the_default_lock_for_the_units_group_alone(tmp_path):
    need_root()
    group = re.search(r"(?m)^SupplementaryGroups=(.*)", UNIT)[1]
    gid = 4321
    for folder in ("etc", "dev/shm"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "etc/group").write_text(f"{group}:x:{gid}:\n")
    (tmp_path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    command = [need("systemd-tmpfiles"), "--create", f"--root={tmp_path}", DEPLOY / "gclane.tmpfiles"]
    subprocess.run(command, check=True)
    BoxLock(lock := tmp_path / DEFAULT_LOCK.relative_to("/")).check()
    assert (lock.stat().st_mode & 0o777, lock.stat().st_uid, lock.stat().st_gid) == (0o640, 0, gid)


def test_the_config_names_every_key_and_shows_the_true_defaults(tmp_path, monkeypatch):
    for variable in [name for name in os.environ if name.startswith("GCLANE_")]:
        monkeypatch.delenv(variable)
    text = re.sub(r"(?m)^#(?=\w+ = )", "", CONFIG).replace("/srv/git", str(tmp_path))
    text = text.replace("/etc/gitea/app.ini", __file__)  # it has to exist
    assert sorted(tomllib.loads(text)) == sorted(KEYS)
    (file := tmp_path / "config.toml").write_text(text)
    loaded, defaults = load_settings(str(file)), Settings()
    examples = {key for part in text.split("\n\n") if "xample" in part for key in tomllib.loads(part)}
    different = {key for key in KEYS if getattr(loaded, key) != getattr(defaults, key)}
    assert different == examples | {"root", "state"}


def test_the_alert_rules_name_only_series_that_a_server_exports(site):
    exported = site.serve().http.get("/metrics").text
    named = re.findall(r"(gclane_\w+)(?:\{(.*?)\})?", (DEPLOY / "alerts.yml").read_text())
    assert named
    for name, labels in named:
        series = re.findall(rf"(?m)^{name}[{{ ].*", exported)
        assert any(all(label in line for label in labels.split(", ")) for line in series), name

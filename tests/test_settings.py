import os
from datetime import UTC, datetime

import pytest

from gclane.repo.policy import Hours
from gclane.settings import load_settings
from gclane.util.errors import Refused
from gclane.util.units import DAY, HOUR, parse_duration, parse_size, show_size
from tests.support.repos import make_repo


@pytest.fixture
def config(tmp_path, monkeypatch):
    for variable in [name for name in os.environ if name.startswith("GCLANE_")]:
        monkeypatch.delenv(variable)
    file = tmp_path / "gclane.toml"
    file.touch()
    monkeypatch.setenv("GCLANE_CONFIG", str(file))
    return file


def test_a_flag_beats_a_variable_which_beats_the_file(config, monkeypatch):
    config.write_text('listen = ":1"\ngrace = "1d"\nlimbo = "1h"')
    monkeypatch.setenv("GCLANE_LISTEN", "2")
    monkeypatch.setenv("GCLANE_GRACE", "2 weeks")
    settings = load_settings(listen="[::1]:3")
    assert (str(settings.listen), settings.grace, settings.limbo) == ("[::1]:3", 14 * DAY, HOUR)


def test_a_file_saved_on_windows_reads_like_any_other(config):
    config.write_bytes(b'\xef\xbb\xbfauto = false\r\nmemory = " 2 GiB "\r\nexclude = "a/, ./b"\r\n')
    settings = load_settings()
    assert (settings.auto, settings.memory, settings.exclude) == (False, 2 << 30, ("a", "b"))


def test_paths_in_the_file_start_at_the_file_and_patterns_at_the_root(config, tmp_path):
    (tmp_path / "git").mkdir()
    config.write_text(f'root = "git"\nlenders = ["{tmp_path}/git/alice/app.git/"]')
    settings = load_settings()
    assert (settings.root, settings.lenders) == (str(tmp_path / "git"), ("alice/app.git",))


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b'grase = "1d"', "Did you mean grace?"),
        (b'GCLANE_GRACE = "1d"', "Did you mean grace?"),
        (b"grace = 14", "a number and a unit"),
        (b"grace = 14d", "line 1"),
        (b'grace = "-1d"', "not a duration"),
        (b"[grace]\ndays = 3", "one value"),
        (b'auto = "maybe"', "neither true nor false"),
        (b"exclude = [1]", "list of names"),
        (b'memory = "512"', "16MiB or more"),
        (b'scan_every = "0s"', "a second or more"),
        (b'listen = "localhost:70000"', "127.0.0.1:7420"),
        (b'full_hours = "22-06 Mars/Olympus"', "not a time zone"),
        (b'root = "missing"', "not a folder"),
        ('grace = "1d"'.encode("utf-16"), "Save it as UTF-8"),
        pytest.param(b"#" * 2_000_000, "too large", id="huge"),
    ],
)
def test_a_wrong_file_is_refused_with_the_remedy(config, content, remedy):
    config.write_bytes(content)
    with pytest.raises(Refused, match=remedy):
        load_settings()


def test_a_wrong_url_is_not_quoted(config, monkeypatch):
    monkeypatch.setenv("GCLANE_WEBHOOK", "htps://example.invalid/hush")
    with pytest.raises(Refused, match="GCLANE_WEBHOOK") as refusal:
        load_settings()
    assert "hush" not in str(refusal.value)


def test_a_root_is_neither_empty_nor_a_repository(config, tmp_path):
    with pytest.raises(Refused, match="empty"):
        load_settings(root="")
    with pytest.raises(Refused, match="itself a repository"):
        load_settings(root=str(make_repo(tmp_path / "app.git", commits=0)))


@pytest.mark.parametrize(
    ("hours", "moment", "included"),
    [
        ("01:00-05:00 UTC", "2026-01-01 01:00", True),
        ("01:00-05:00 UTC", "2026-01-01 05:00", False),
        ("22-6 UTC", "2026-01-01 23:30", True),
        ("22-6 UTC", "2026-01-01 12:00", False),
        ("20:00 - 24:00 UTC", "2026-01-01 23:59", True),
        ("02:00-03:00 Europe/Berlin", "2026-01-01 01:30", True),
        ("02:00-03:00 Europe/Berlin", "2026-07-01 01:30", False),
    ],
)
def test_hours_follow_their_zone_and_pass_midnight(hours, moment, included):
    assert (
        Hours.parse(hours).include(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()) is included
    )


def test_quantities_are_read_and_shown_as_people_write_them():
    assert [parse_duration(text) for text in ("0", "90s", "1h30m", "1.5 Days")] == [0, 90, 5400, 129_600]
    assert [parse_size(text) for text in ("10", "2kB", "2KiB", "1.5 gb")] == [10, 2000, 2048, 1_500_000_000]
    assert [show_size(size) for size in (999, 15_200_000, 999_960)] == ["999 B", "15.2 MB", "1.0 MB"]


def test_a_forge_that_is_not_connected_is_refused_with_the_remedy(site):
    assert "Run gclane connect" in site.said("status", status=2, GCLANE_FORGE="gitea")

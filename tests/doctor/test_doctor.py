import json
import os
import shutil
import subprocess

import pytest

from gclane.doctor import autogc
from gclane.doctor.autogc import OFF
from gclane.doctor.findings import Doctor
from gclane.settings import Settings
from tests.support.programs import need_root
from tests.support.repos import GIT, git, make_repo

STRANGER = 54321
ALL_OFF = "[receive]\nautogc = no\n[gc]\nauto = 0\n[maintenance]\nauto = off\n"
GITEAS = "[receive]\n\tprocReceiveRefs = refs/for\n"


@pytest.fixture(autouse=True)
def user(site, monkeypatch):
    """The home folder of whoever runs the tests, for the command and for this process."""
    (folder := site.home / "user").mkdir()
    scratch = {
        "HOME": folder,
        "XDG_CONFIG_HOME": folder / ".config",
        "GIT_CONFIG_SYSTEM": site.home / "system",
    }
    for name, path in scratch.items():
        site.env[name] = str(path)
        monkeypatch.setenv(name, str(path))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    site.env["GCLANE_MIN_FREE"] = "1MB"
    return folder


def in_effect(repo, home):
    env = {"HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": "."}
    ask = [GIT, "config", "--get"]
    answers = {key: subprocess.run([*ask, key], cwd=repo, env=env, capture_output=True) for key in OFF}
    return {key: answer.stdout.decode().strip() for key, answer in answers.items() if answer.stdout}


def findings(site, *flags, **env):
    done = site.run("doctor", "--json", *flags, **env)
    found = [line for line in map(json.loads, done.stdout.splitlines()) if "code" in line]
    assert done.returncode == bool(found), done.stderr
    return {finding["code"]: finding for finding in found}


def snapshot(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mode, path.stat().st_uid) for path in files}


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def chown(folder, uid):
    for path in (folder, *folder.rglob("*")):
        os.chown(path, uid, uid)


def doctor_of(site, homes):
    paths = {"root": site.root, "state": site.home / "state", "lock": site.home / "box.lock", "git": GIT}
    return Doctor(Settings(min_free=0, **{key: str(path) for key, path in paths.items()}), homes.get)


def as_giteas(repo, app_ini):
    (repo / "hooks/post-receive.d").mkdir(parents=True)
    (repo / "hooks/post-receive.d/gitea").write_text(f"gitea hook --config='{app_ini}' post-receive\n")


@pytest.mark.parametrize(
    "before",
    [None, b"", b"[user]\r\n\tname = J\xf6rg", b"[gc]\n\tauto = 9 ; mine\n", b"[alias]\n\tx = y \\\n"],
)
def test_fix_covers_later_repositories_of_the_root_only_and_undo_restores_every_byte(site, user, before):
    repo = site.repo()
    if before is not None:
        (user / ".gitconfig").write_bytes(before)
        (user / ".gitconfig").chmod(0o640)
    original, repos = snapshot(user, site.root), snapshot(site.root)
    assert findings(site).keys() == {"auto-gc", "auto-gc-later"}
    assert snapshot(user, site.root) == original

    assert not findings(site, "--fix")
    fixed = snapshot(user)
    assert snapshot(site.root) == repos
    assert in_effect(repo, user) == OFF
    assert "No file was changed" in site.run("doctor", "--fix").stdout
    assert snapshot(user) == fixed
    assert in_effect(site.repo("bob/later.git"), user) == OFF
    assert "receive.autogc" not in in_effect(make_repo(site.home / "root-of-another"), user)

    shutil.rmtree(site.root / "bob")
    assert not findings(site, "--undo")
    assert snapshot(user, site.root) == original
    assert "nothing to undo" in site.run("doctor", "--undo").stdout


@pytest.mark.parametrize("key", OFF)
def test_it_takes_all_three_keys_wherever_they_are_set(site, user, key):
    repo = site.repo()
    (site.home / "system").write_text(ALL_OFF)
    assert not findings(site)
    git(repo, "config", "--file", user / ".gitconfig", key, "1")
    assert findings(site)["auto-gc"]["subjects"] == ["alice/app.git"]
    assert not findings(site, "--fix")
    assert (site.home / "system").read_text() == ALL_OFF


def test_a_repository_that_overrides_is_fixed_however_it_does_so(site, user):
    (user / ".gitconfig").write_text(
        f'{ALL_OFF}[includeIf "gitdir:**/chosen.git"]\npath = ~/on\n[includeIf "gitdir:/else/"]\npath = on\n'
    )
    (user / "on").write_text("[gc]\nauto = 5\n")
    repos = {name: site.repo(f"{name}.git", commits=0) for name in ("a", "b", "c", "chosen", "d", "quiet")}
    append(repos["a"] / "config", "[GC] Auto = 1\n[gc]\nauto = 2\n")
    append(repos["b"] / "config", f"[gc]\nauto = 0\n[include]\npath = {user}/on\n")
    append(repos["c"] / "config", "[receive]\nautoGc\n")
    append(repos["d"] / "config", "[extensions]\nworktreeConfig = true\n")
    (repos["d"] / "config.worktree").write_text("[maintenance]\nauto = true\n")
    original = snapshot(user, site.root)
    reported = [name for line in site.json("doctor") for name in line["subjects"]]
    assert sorted(reported) == ["a.git", "b.git", "c.git", "chosen.git", "d.git"]

    assert not findings(site, "--fix")
    for repo in repos.values():
        assert set(in_effect(repo, user).values()) <= {"0", "false", "no", "off"}
    assert git(repos["a"], "config", "--local", "--get-all", "gc.auto") == "0"
    assert not findings(site, "--undo")
    assert snapshot(user, site.root) == original


def test_undo_keeps_what_was_edited_since(site, user):
    kept, changed, removed = (site.repo(f"{name}.git", commits=0) for name in "abc")
    for repo in (kept, changed, removed):
        git(repo, "config", "gc.auto", "50")
    site.run("doctor", "--fix")
    append(user / ".gitconfig", "[user]\n\tname = Alice\n")
    git(kept, "config", "gc.pruneExpire", "never")
    git(changed, "config", "gc.auto", "7")
    shutil.rmtree(removed)
    assert not findings(site, "--undo")
    assert [path.name for path in user.iterdir()] == [".gitconfig"]
    assert (user / ".gitconfig").read_text() == "[user]\n\tname = Alice\n"
    assert (in_effect(kept, user), in_effect(changed, user)) == ({"gc.auto": "50"}, {"gc.auto": "7"})
    assert git(kept, "config", "gc.pruneExpire") == "never"


def test_a_later_line_that_turns_it_on_again_is_fixed_again_and_both_fixes_are_undone(site, user):
    repo = site.repo()
    site.run("doctor", "--fix")
    append(user / ".gitconfig", "[gc]\n\tauto = 3\n")
    assert "auto-gc" in findings(site)
    assert not findings(site, "--fix")
    assert in_effect(repo, user) == OFF
    site.run("doctor", "--undo")
    assert {path.name: path.read_text() for path in user.iterdir()} == {".gitconfig": "[gc]\n\tauto = 3\n"}


@pytest.mark.parametrize("name", ['we[i]rd *"\\ #;', "two\nlines", os.fsdecode(b"caf\xe9")])
def test_any_root_can_be_fixed_even_before_it_has_a_repository(site, user, name):
    (root := site.home / name).mkdir()
    assert findings(site, "--root", root).keys() == {"auto-gc-later"}
    assert not findings(site, "--fix", "--root", root)
    assert in_effect(make_repo(root / "app.git", commits=0), user) == OFF


def test_a_config_in_the_xdg_folder_behind_a_symlink_stays_there(site, user):
    repo, real, link = site.repo(), user / "dotfiles", user / ".config/git/config"
    real.write_text("[user]\nname = Alice\n")
    link.parent.mkdir(parents=True)
    link.symlink_to(real)
    assert not findings(site, "--fix")
    assert in_effect(repo, user) == OFF
    assert link.is_symlink() and not (user / ".gitconfig").exists()


def test_the_system_wide_config_is_never_written_even_as_the_global_one(site, user):
    repo, system = site.repo(), site.home / "system"
    system.write_text("# everybody's\n")
    (user / ".gitconfig").symlink_to(system)
    assert "system-wide" in findings(site, "--fix")["unchanged"]["subjects"][0]
    assert system.read_text() == "# everybody's\n"
    assert in_effect(repo, user) == OFF


def test_a_locked_config_is_left_alone_and_its_undo_can_be_repeated(site, user):
    git(repo := site.repo(), "config", "gc.auto", "50")
    original, lock = snapshot(user, site.root), repo / "config.lock"
    lock.touch()
    assert findings(site, "--fix").keys() == {"unchanged", "auto-gc"}
    lock.unlink()
    assert not findings(site, "--fix")
    lock.touch()
    assert findings(site, "--undo").keys() == {"unchanged"}
    lock.unlink()
    assert not findings(site, "--undo")
    assert snapshot(user, site.root) == original


def test_nothing_is_changed_without_a_journal_or_with_opposite_flags(site, user):
    site.repo()
    assert site.run("doctor", "--fix", "--undo").returncode == 2
    site.run("doctor", "--undo")
    (next((site.home / "state").iterdir()) / "doctor-journal.new").mkdir()
    assert site.run("doctor", "--fix").returncode == 2
    assert not list(user.iterdir())


def test_root_writes_each_owners_config_as_that_owner(site, user):
    need_root()
    (theirs := site.home / "stranger").mkdir()
    plain, overriding, homeless = (site.repo(f"{name}.git", commits=0) for name in "abc")
    git(overriding, "config", "gc.auto", "50")
    (overriding / "config").chmod(0o660)
    for folder in (theirs, plain, overriding):
        chown(folder, STRANGER)
    chown(homeless, STRANGER + 1)
    original, doctor = snapshot(theirs, site.root), doctor_of(site, {STRANGER: str(theirs)})
    assert not doctor.fix().troubles
    assert [(each.code, each.subjects) for each in doctor.findings()] == [("auto-gc-later", ("user 54322",))]
    assert all(in_effect(repo, theirs) == OFF for repo in (plain, overriding, homeless))
    assert {uid for _, _, uid in snapshot(theirs, overriding).values()} == {STRANGER}
    assert (overriding / "config").stat().st_mode & 0o777 == 0o660
    assert not list(user.iterdir())
    doctor.undo()
    assert snapshot(theirs, site.root) == original


def test_root_lends_no_rights_to_an_owner_whose_config_is_a_symlink(site):
    need_root()
    (theirs := site.home / "stranger").mkdir()
    (roots := site.home / "roots-own").write_text("")
    for folder in (theirs, site.repo("a.git")):
        chown(folder, STRANGER)
    (theirs / ".gitconfig").symlink_to(roots)
    assert "Permission denied" in doctor_of(site, {STRANGER: str(theirs)}).fix().troubles[0]
    assert roots.read_text() == ""


def test_giteas_own_config_is_found_through_app_ini_and_an_overwrite_is_foretold(site, user):
    app_ini, gitconfig = site.home / "my app.ini", site.home / "var/git-home/.gitconfig"
    as_giteas(repo := site.repo(), app_ini)
    lost = findings(site, "--fix")["gitea"]
    assert "not found" in lost["message"] and "[git.config]" in lost["remedy"]
    assert not in_effect(repo, user)

    app_ini.write_text(f"[server]\nAPP_DATA_PATH = {site.home}/var\n[git]\nHOME_PATH = git-home ; moved\n")
    gitconfig.parent.mkdir(parents=True)
    gitconfig.write_text(GITEAS)
    assert set(findings(site, "--fix")) == {"gitea-api"}  # it is not connected
    assert in_effect(repo, gitconfig.parent) == OFF
    assert not list(user.iterdir())
    append(app_ini, "[git.config]\ngc.auto = 6700\n")
    assert "gc.auto on at every start" in findings(site)["gitea"]["message"]


def test_each_other_trouble_is_a_finding_with_a_remedy(site, user):
    (user / ".gitconfig").write_text(ALL_OFF)
    lender, inside, outside = site.repo(), site.repo("bob/fork.git"), site.repo("bob/stray.git")
    (inside / "objects/info/alternates").write_text(f"{lender}/objects\n")
    assert not findings(site)
    (outside / "objects/info/alternates").write_text(f"{make_repo(site.home / 'far.git')}/objects\n")
    append(site.repo("bob/garbled.git") / "config", "[gc\nauto = 1\n")
    (old := site.home / "old-git").write_text(
        f'#!/bin/sh\n[ "$1" = version ] && echo git version 2.30.2 || exec {GIT} "$@"\n'
    )
    old.chmod(0o755)
    wrong = {"GCLANE_LOCK": str(site.home), "GCLANE_GRACE": "59m", "GCLANE_MIN_FREE": "999999TB"}
    found = findings(site, GCLANE_GIT=str(old), **wrong)
    assert found.keys() == {"git", "lock", "grace", "space", "outside-lender", "config"}
    assert all(finding["message"] and finding["remedy"] for finding in found.values())
    assert found["outside-lender"]["subjects"] == [f"bob/stray.git (from {site.home}/far.git/objects)"]
    assert "not found" in findings(site, "--fix", GCLANE_GIT="no-such-git")["git"]["message"]


def test_a_strangers_file_is_found_unless_the_group_shares_it(site):
    need_root()
    repos = {name: site.repo(f"bob/{name}.git") for name in ("clean", "ref", "roots", "shared")}
    chown(site.root / "bob", STRANGER)
    chown(repos["roots"], 0)
    os.chown(repos["ref"] / "refs/heads/main", 0, 0)
    os.chown(repos["shared"] / "refs/heads/main", STRANGER + 1, STRANGER)
    repos["shared"].chmod(0o2775)
    (found,) = (finding for finding in doctor_of(site, {}).findings() if finding.code == "ownership")
    assert [subject.split()[0] for subject in found.subjects] == ["bob/ref.git", "bob/roots.git"]
    assert "refs/heads/main is root's" in found.subjects[0]


def test_many_repositories_give_a_short_report_and_start_few_gits(site, monkeypatch):
    git(model := site.repo(commits=0), "config", "gc.auto", "50")
    plain = site.repo("bob/plain.git", commits=0)
    for number in range(100):
        shutil.copytree(model if number % 2 else plain, site.root / f"many/{number}.git")
    assert len(site.run("doctor").stdout.splitlines()) < 25
    asked, real = [], autogc.git_config
    monkeypatch.setattr(
        autogc, "git_config", lambda *words, **more: asked.append(words) or real(*words, **more)
    )
    assert sum(len(each.subjects) for each in doctor_of(site, {}).findings() if each.code == "auto-gc") == 102
    assert len(asked) == 2


def test_whatever_stops_expiry_on_the_whole_box_is_a_finding(site, user):
    (site.repo("bob/fork.git") / "objects/info/alternates").write_text(f"{site.root}/gone.git/objects\n")
    (user / ".gitconfig").write_text("[gc\n")
    found = findings(site, GCLANE_LENDERS="bob,no/such.git")
    assert "bob/fork.git" in found["dangling-alternates"]["subjects"][0]
    assert found["lenders"]["subjects"] == ["no/such.git"]
    assert str(user / ".gitconfig") in found["config"]["subjects"][0]

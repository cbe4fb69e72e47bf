"""An erase does what its preview showed, and says nowhere only after it has looked everywhere."""

import shutil

import pytest

from gclane import Client
from tests.support.repos import git, is_whole


@pytest.mark.parametrize("gives_the_fingerprint", [False, True])
def test_a_ref_that_came_after_the_preview_stops_the_erase(site, leak, gives_the_fingerprint):
    git(leak.repo, "update-ref", "refs/pull/1/head", leak.tip)
    leak.drop()
    server = site.serve()
    with Client(server.url, server.token) as client:

        def preview_and_erase(between):
            preview = client.wait(client.erase(leak.blob, dry_run=True, drop_refs=True).id).report
            between()
            given = {"fingerprint": preview.fingerprint} if gives_the_fingerprint else {}
            return client.wait(client.erase(leak.blob, confirm="erase", drop_refs=True, **given).id)

        job = preview_and_erase(lambda: git(leak.repo, "update-ref", "refs/pull/2/head", leak.tip))
        assert "preview" in job.error and all(is_whole(leak.repo, f"pull/{n}/head") for n in (1, 2))
        assert preview_and_erase(lambda: None).report.after.answer == "nowhere"


@pytest.mark.parametrize(
    "name", ["pack/preserved/pack-1.old-pack", "pack/gc_1.pack_tmp", "incoming_1.pack", "pack/old.pack.bak"]
)
def test_a_pack_under_any_name_is_searched_and_erased(site, leak, name):
    git(leak.repo, "repack", "-adq")
    (copy := leak.repo / "objects" / name).parent.mkdir(exist_ok=True)
    shutil.copy(next(leak.repo.glob("objects/pack/*.pack")), copy)
    leak.drop()
    assert leak.erase().returncode == 0
    leak.assert_gone()


@pytest.mark.parametrize("verb", ["update-ref", "pack-objects", "update-server-info"])
def test_a_killed_erase_succeeds_at_its_first_retry(site, leak, verb):
    git(leak.repo, "update-ref", "refs/pull/1/head", leak.tip)
    git(leak.repo, "repack", "-adq")
    leak.drop()
    (wrapper := site.home / "dying-git").write_text(
        f'#!/bin/sh\n[ "$1" = {verb} ] && kill -9 $PPID && exit\nexec {site.env["GCLANE_GIT"]} "$@"\n'
    )
    wrapper.chmod(0o755)
    site.said("erase", leak.blob, "--yes", "--drop-refs", status=-9, GCLANE_GIT=str(wrapper))
    site.said("erase", leak.blob, "--yes", "--drop-refs")
    leak.assert_gone()


@pytest.mark.parametrize("was_checked", [False, True])
def test_so_does_one_that_was_killed_while_a_pack_entered_limbo(leak, was_checked):
    git(leak.repo, "repack", "-adq")
    leak.drop()
    (limbo := leak.repo / "gclane-limbo").mkdir()
    (limbo / ("checked-tips" if was_checked else "unchecked")).touch()
    for suffix in (".pack", ".idx"):
        (limbo / f"arriving{suffix}").hardlink_to(next(leak.repo.glob(f"objects/pack/*{suffix}")))
    assert leak.erase().returncode == 0
    leak.assert_gone()

"""The verbs about lost work."""

import shlex
from functools import partial
from typing import TYPE_CHECKING

import click

from gclane.cli.jobs import PAGE, limit_option, paged
from gclane.cli.show import complain, say, show_json, show_table, warn, when
from gclane.cli.target import Backend, Target, at_option, config_option, json_option, root_option
from gclane.repo.root.names import name_of, path_of
from gclane.util.errors import Conflict, ErrorCode, Refused
from gclane.util.units import show_size

if TYPE_CHECKING:
    from gclane.cli.follow import Follower
    from gclane.tasks.restore.lost import LostWork

# Of a subject, so that a row fits a wide terminal.
SUBJECT_WIDTH = 50
_ALERTS = ("damaged", "refs-lost", "unrecorded")


@click.command(epilog="With no REPO, lists those of the whole box.")
@click.argument("repo", required=False)
@limit_option(default=1000)
@click.option("--accept", is_flag=True, help="Its refs are gone on purpose: let their objects expire.")
@click.option("--search", is_flag=True, help="Search for commits with no name even if that means a wait.")
@json_option
@root_option
@config_option
def lost(
    repo: str | None,
    limit: int,
    accept: bool,
    search: bool,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """List deleted and force-pushed branches and tags."""
    target = Target(root, config, [repo] if repo else ())
    if accept:
        _accept_loss(target, repo, as_json)
        return
    if search and repo is None:
        raise Refused("--search is for one repository. Give its name.")
    with target.following(as_json, rootless=repo is not None) as (backend, follower):
        name = None if repo is None else target.name(repo)
        if name is None:
            backend.scan()
        first = backend.lost(name, limit=min(limit or PAGE, PAGE))
        if name and first.needs_search and _search(backend, follower, name, may_wait=search, as_json=as_json):
            first = backend.lost(name, limit=min(limit or PAGE, PAGE))
        rows = [*first.items, *paged(partial(backend.lost, name), limit, first.next_offset)]
        is_deleted = repo and rows and not rows[0].commit
        alerts = [] if is_deleted else backend.alerts(repo and target.name(repo))
        alerts = [alert for alert in alerts if alert.code in _ALERTS]
    for alert in alerts:
        warn(alert.message, as_json)
    if as_json:
        for row in rows:
            show_json(row)
    elif rows:
        _show_lost(rows, repo, limit)
    else:
        say("No lost work is known that could be restored.")
    if repo is None and not as_json:
        say("gclane lost REPO also lists what only that repository's reflogs know, and commits with no name.")


def _search(backend: Backend, follower: "Follower", name: str, *, may_wait: bool, as_json: bool) -> bool:
    """Have a large repository searched for commits that nothing names. True if there are any."""
    try:
        if not may_wait and backend.queue("lost-search").paused:
            raise Conflict(code="not-idle")
        return bool(
            follower.report_of(backend.submit("lost-search", repo=name, only_if_idle=not may_wait)).tips
        )
    except Conflict as conflict:
        why = "Other jobs are running; --search waits for them." if conflict.code == "not-idle" else conflict
        warn(f"Commits that never had a recorded name were not searched for. {why}", as_json)
    return False


def _show_lost(rows: list["LostWork"], repo: str | None, limit: int) -> None:
    """Print the table of lost work, and how to bring it back."""
    table = [
        ("REPOSITORY", "REF", "COMMIT", "HOW", "SUBJECT", "AUTHOR", "LOST", "RESTORABLE UNTIL", "EVENT"),
        *(
            (
                row.repo,
                (row.ref or ("(no name)" if row.commit else "(all)")).removeprefix("refs/heads/"),
                row.commit[:10],
                row.how,
                row.subject[:SUBJECT_WIDTH],
                row.author,
                when(row.lost_at) if row.lost_at else "",
                _restorable_until(row),
                str(row.event or ""),
            )
            for row in rows
        ),
    ]
    first_column = 0 if repo is None else 1  # one repository needs no column for its name
    header, *cells = (line[first_column:] for line in table)
    show_table(header, cells)
    if len(rows) == limit:
        say("There may be more; --limit 0 lists all.")
    say(f"To bring one back: gclane restore {shlex.quote(repo or 'REPO')} --ref NAME, or --event NUMBER")
    if not all(row.commit for row in rows):
        say("For a whole repository: gclane backup restore REPO")
    for row in rows:
        if row.lfs_gone:
            say(f"{row.commit[:10]} lacks LFS files: {', '.join(row.lfs_gone)}")
    for why in dict.fromkeys(row.why_no_date for row in rows if row.why_no_date):
        say(f"Where no date is given, {why}.")


def _restorable_until(row: "LostWork") -> str:
    if row.restorable_until:
        return when(row.restorable_until)
    return "no date" if row.why_no_date else "no end"


def _accept_loss(target: Target, repo: str | None, as_json: bool) -> None:
    if not repo:
        raise Refused("--accept is for one repository. Give its name; gclane status says which wait for it.")
    with target.backend(rootless=True) as backend:
        accepted = backend.accept_loss(name := target.name(repo))
    if as_json:
        show_json({"repo": name, "accepted": accepted})
    elif accepted:
        say(f"Accepted. What {name} has lost now expires once its grace, counted from the loss, is over.")
    else:
        say(f"{name} has no loss that waits to be accepted.")


@click.command()
@click.argument("repo")
@click.option("--ref", metavar="NAME", help="A lost branch or tag, or a commit's id.")
@click.option(
    "--event",
    type=int,
    metavar="NUMBER",
    help="All the refs that were lost together. gclane lost shows the number.",
)
@click.option("--as", "new_name", metavar="NEW", help="Another name; for an event, a prefix.")
@at_option
@json_option
@root_option
@config_option
def restore(
    repo: str,
    ref: str | None,
    event: int | None,
    new_name: str | None,
    at: str | None,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Bring back a lost branch or tag. With no option, put back all objects that are in limbo."""
    if "" in (ref, new_name, at):
        raise Refused("--ref, --as or --at is empty. Give a name; gclane lost lists them.")
    target = Target(root, config, [repo])
    if (ref, event, new_name, at) == (None, None, None, None):
        with target.backend(rootless=True) as backend:
            _restore_limbo(backend, target.name(repo), as_json)
        return
    ref, new_name = (text and name_of(path_of(text)) for text in (ref, new_name))
    with target.following(as_json, rootless=True) as (backend, follower):
        submit = partial(
            backend.submit, "restore", repo=target.name(repo), ref=ref, event=event, new_name=new_name, at=at
        )
        follower.add(submit(), submit)
        (job,) = follower.wait()
        if job.error_code is ErrorCode.INCOMPLETE:
            complain("To restore those too, beside the present ones, add: --as restored")


def _restore_limbo(backend: Backend, name: str, as_json: bool) -> None:
    restored = backend.restore(name)
    if as_json:
        show_json(restored)
    elif not restored.bytes_restored:
        say(f"Limbo is empty, so there is nothing to restore. For branches: gclane lost {shlex.quote(name)}")
    else:
        say(f"Restored {show_size(restored.bytes_restored)}. Give what you need a ref, or it expires again.")
        for tip in restored.tips:
            say(f"    gclane restore {shlex.quote(name)} --ref {tip}")
        for note in restored.notes:
            say(f"    note: {note.message}")

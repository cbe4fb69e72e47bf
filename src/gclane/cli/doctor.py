"""The verb that checks a box, and turns Git's own gc off."""

from collections.abc import Sequence
from contextlib import suppress

import click

from gclane.cli.show import say, show_json
from gclane.cli.target import ROOT_HELP, Target, config_option, json_option, root_argument, root_option
from gclane.state import state_path
from gclane.util.errors import Refused
from gclane.util.text import plural

# Enough to recognise the pattern. --json has them all.
EXAMPLES = 5
# Of the list of what needs attention, doctor looks into these itself, and more closely.
_DOCTORS_OWN = {"unreadable", "damaged", "auto-gc", "foreign-gc", "scanning"}


@click.command(epilog=ROOT_HELP)
@root_argument
@click.option("--fix", is_flag=True, help="Turn Git's own gc off for this root.")
@click.option("--undo", is_flag=True, help="Take back what --fix changed.")
@json_option
@root_option
@config_option
def doctor(
    folder: str | None, fix: bool, undo: bool, as_json: bool, root: str | None, config: str | None
) -> None:
    """Find what keeps gclane from doing its job. Exits 1 on a finding."""
    from gclane.doctor.findings import Doctor, Finding
    from gclane.repo.root.names import name_of

    if fix and undo:
        raise Refused("--fix and --undo are opposites. Give one of them.")
    target = Target(root if folder is None else folder, config)
    target.require_true_root()
    doctor = Doctor(target.settings)
    findings: list[Finding] = []
    if fix or undo:
        changed, troubles = doctor.fix() if fix else doctor.undo()
        files = [name_of(path) for path in dict.fromkeys(changed)]
        if as_json:
            show_json({"changed" if fix else "restored": files})
        elif files:
            say(f"{'Changed' if fix else 'Restored'} {plural(len(files), 'file')}:")
            _show_some(files)
        else:
            say("No file was changed." if fix or troubles else "There is nothing to undo.")
        remedy = "Remove the cause, or become their owner or root, and run this again."
        findings += Finding.about(troubles, "unchanged", "Some files could not be changed.", remedy)
    if not undo:  # after which Git's own gc is on, as was asked
        findings += doctor.findings()
        said = {finding.code.replace("refs-missing", "refs-lost") for finding in findings} | _DOCTORS_OWN
        for code, message in _attention(target):
            cause, _, remedy = message.rstrip(".").rpartition(". ")
            if code not in said:
                findings.append(
                    Finding(code, f"{cause or remedy}.", f"{remedy}." if cause else "See gclane report.")
                )
        message = "The server still runs with the old values of some settings."
        remedy = "Restart it: systemctl restart gclane, or docker restart gclane."
        findings += Finding.about(_changed_settings(target), "restart", message, remedy)
    for finding in findings:
        if as_json:
            show_json(finding)
        else:
            say(f"{finding.code}: {finding.message}")
            _show_some(finding.subjects)
            say(f"  To do: {finding.remedy}")
    if not (as_json or undo):
        count = plural(len(findings), "finding") if findings else "Nothing is wrong"
        say(doctor.method(is_serving=bool(target.server)))
        say(f"{count} in {plural(len(doctor.repos), 'repository')}.")
    if findings:
        raise SystemExit(1)


def _attention(target: Target) -> Sequence[Sequence[str]]:
    """The code and the message of each thing that needs attention. With no server, it records nothing."""
    from gclane.app import App

    with suppress(Refused, OSError):  # a finding of doctor's own says why
        if target.server:
            return target.overview().alerts
        if state_path(target.settings.state, target.require_root()).joinpath("state.db").exists():
            with App(target.settings, embedded=True) as app:
                app.catalogue.records_refs = False
                return [(alert.code, alert.message) for alert in app.alerts()]
    return []


def _changed_settings(target: Target) -> list[str]:
    if target.server:
        with suppress(Refused), target.client() as client:  # it may be restarting
            return client.changed_settings()
    return []


def _show_some(subjects: Sequence[str]) -> None:
    """Print the first few subjects, and how many more there are."""
    for subject in subjects[:EXAMPLES]:
        say(f"    {subject}")
    if len(subjects) > EXAMPLES:
        say(f"    and {len(subjects) - EXAMPLES:,} more (--json lists them)")

"""Examining an env, with the user's command if there is one, and repairing it until the command gets past."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from cudaenv.doctor import checks
from cudaenv.doctor.finding import ERROR, SEVERITIES, Finding, Remedy
from cudaenv.doctor.inspection import Inspection

if TYPE_CHECKING:
    from cudaenv.conda.client import Client
    from cudaenv.journal.journal import Journal
    from cudaenv.manage.install import Outcome
    from cudaenv.probe.snapshot import Snapshot
    from cudaenv.system import watching

MOST_RUNS = 5


class Command(NamedTuple):
    words: Sequence[str]  # empty if the user gave none
    output_to: int  # a file descriptor


class Examined(NamedTuple):
    findings: list[Finding]
    status: int | None = None  # that of the user's command
    input: watching.Input | None = None


def examine(inspection: Inspection, command: Command) -> Examined:
    found = checks.run(inspection)
    if not command.words:
        return Examined(found)
    from cudaenv.doctor import watch
    from cudaenv.system import watching

    given = watching.Input()
    watched = watch.run(inspection, command.words, command.output_to)
    if watched.was_interrupted:
        raise KeyboardInterrupt
    covered = {soname for finding in found if finding.remedy for soname in finding.remedy.sonames}
    kinds = {finding.id for finding in found if finding.severity == ERROR}
    for finding in watched.findings:
        if not (covered >= set(finding.remedy.sonames) if finding.remedy else finding.id in kinds):
            found.append(finding)
    return Examined(sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)), watched.status, given)


def repair(
    inspection: Inspection,
    examined: Examined,
    command: Command,
    opened: Callable[[], AbstractContextManager[tuple[Journal, Snapshot, Client]]],
    channel: str,
    say: Callable[[str], None],
) -> tuple[Inspection, Examined, list[Outcome]]:
    """Repair. A command that failed is run again after each repair, since it may then get to the next library."""
    from cudaenv.doctor import fix

    tried: set[Remedy | None] = {None}
    repairs: list[Outcome] = []
    for number in range(2, MOST_RUNS + 1):
        found = examined.findings
        remedies = {finding.remedy for finding in found}
        if remedies <= tried:
            break
        tried |= remedies
        with opened() as (journal, snapshot, client):
            if snapshot.state != inspection.state:  # another command came first
                inspection = Inspection(snapshot)
                found = found if examined.status else checks.run(inspection)
            done, inspection, found = fix.repair(journal, client, inspection, found, channel)
        repairs += done
        if not examined.status or journal.dry_run:
            return inspection, examined._replace(findings=found), repairs
        if not any(outcome["changed"] for outcome in done):
            break
        if examined.input and not examined.input.rewind():
            say("cudaenv has repaired what it found. Its piped input is used up, so run the command again")
            return inspection, examined._replace(findings=found), repairs
        say(f"cudaenv has repaired what it found, and runs the command again (run {number} of at most {MOST_RUNS})")
        examined = examine(inspection, command)
    return inspection, examined, repairs

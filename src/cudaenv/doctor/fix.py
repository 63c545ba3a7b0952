"""`doctor --fix`: one plan for the remedies of all findings, and another if that brings new ones to light."""

from __future__ import annotations

from cudaenv.conda.client import Client
from cudaenv.doctor import checks
from cudaenv.doctor.finding import ERROR, Finding, Remedy
from cudaenv.doctor.inspection import Inspection
from cudaenv.errors import CudaenvError
from cudaenv.journal.journal import Journal
from cudaenv.manage import supply, wheel_sets
from cudaenv.manage.install import Outcome
from cudaenv.planning import torch_choice
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe import consumers, resolution
from cudaenv.probe.snapshot import Snapshot


def repair(
    journal: Journal, client: Client, inspection: Inspection, findings: list[Finding], channel: str
) -> tuple[list[Outcome], Inspection, list[Finding]]:
    """Return what was done, and the env and its findings afterwards. Raise if there is a new error."""
    errors = {finding.id for finding in findings if finding.severity == ERROR}
    tried: set[Remedy] = set()
    outcomes = []
    while remedies := {finding.remedy for finding in findings if finding.remedy is not None} - tried:
        tried |= remedies
        wanted = {(soname, remedy.major) for remedy in remedies for soname in remedy.sonames}
        with_optimizer = any(remedy.optimizer for remedy in remedies)
        parts = sorted({part for remedy in remedies for part in remedy.parts})
        snapshot, specifiers = (
            inspection.snapshot,
            dict(sorted(wheel for remedy in remedies for wheel in remedy.wheels)),
        )
        if wheels := wheel_sets.match(journal, snapshot, client, specifiers) if specifiers else None:
            snapshot = snapshot if journal.dry_run else snapshot.renewed()
        done = supply.supply(journal, snapshot, client, channel, wanted, with_optimizer, parts)
        if wheels:
            _add_wheels(journal, snapshot, done[0], wheels)
        outcomes += done
        if journal.dry_run:
            break
        resolution.forget()
        inspection = Inspection(inspection.snapshot.renewed())
        findings = checks.run(inspection)
    for finding in findings:
        if finding.severity == ERROR and finding.id not in errors and finding.remedy is None:
            message = "the repair would have made things worse, so it was undone"
            hint = "please report this with `cudaenv doctor --report`"
            raise CudaenvError("would-break", message, hint, finding.message)
    if not journal.dry_run:
        _check_loading(inspection, tried - {finding.remedy for finding in findings})
    return outcomes, inspection, findings


def _add_wheels(journal: Journal, snapshot: Snapshot, outcome: Outcome, wheels: WheelSet) -> None:
    """Check wheels that were swapped, and list them in the outcome of the plan that followed."""
    outcome["changed"] = True
    outcome["download_bytes"] += sum(wheels.sizes.values())
    outcome["actions"][:0] = [swap.words() for swap in wheels.swaps]
    outcome["removals"][:0] = [swap.words() for swap in wheels.swaps if swap.old]
    current = snapshot.renewed()
    if (
        current.env
        and current.env.torch
        and not journal.dry_run
        and not torch_choice.fault(current.env, current.machine)
    ):
        outcome["checks"] += wheel_sets.check(journal, current, list(wheels.versions))


def _check_loading(inspection: Inspection, remedies: set[Remedy]) -> None:
    """Load the libraries that were supplied in a child, and raise if one fails."""
    sonames = sorted(
        {soname for remedy in remedies for soname in remedy.sonames if inspection.loaded.find(soname, None)}
    )
    if (
        sonames
        and inspection.env
        and (problem := consumers.ask(inspection.env, inspection.environ, libraries=sonames).problem)
    ):
        hint = "nothing was changed; please report this with `cudaenv doctor --report`"
        raise CudaenvError("would-break", "a library that the repair supplied does not load", hint, problem)

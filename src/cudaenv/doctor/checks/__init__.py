"""The checks, each a generator of findings. They run in this order, which is that of cause and effect."""

from __future__ import annotations

from cudaenv.doctor.checks import building, damage, driver, extensions, frameworks, hooks, libraries, optimizer, torch
from cudaenv.doctor.finding import SEVERITIES, Finding
from cudaenv.doctor.inspection import Inspection


def run(inspection: Inspection) -> list[Finding]:
    modules = (driver, damage, torch, hooks, libraries, optimizer, extensions, frameworks, building)
    found = {_subject(finding): finding for module in modules for finding in module.check(inspection)}
    return sorted(found.values(), key=lambda finding: SEVERITIES.index(finding.severity))


def _subject(finding: Finding) -> tuple[str, str]:
    """Two checks can each miss libraries for one package, whose name starts the message. It gets one finding."""
    return finding.id, finding.message.split()[0] if finding.id == "runtime-lib-missing" else finding.message

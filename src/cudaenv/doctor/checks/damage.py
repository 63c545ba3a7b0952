"""Libraries of torch or CUDA that were cut short, as a full disk or a broken download leaves them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from cudaenv.doctor.finding import ERROR, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.probe import installed


def check(inspection: Inspection) -> Iterator[Finding]:
    by_owner: dict[str, list[str]] = {}
    for path in inspection.cut_short:
        by_owner.setdefault(_owner(inspection, path), []).append(f"{inspection.short(path)} ends too early")
    for owner, evidence in by_owner.items():
        advice = f"free some disk space, then reinstall {owner} without the installer's cache"
        yield Finding("file-damaged", ERROR, f"A library of {owner} is incomplete.", evidence[:3], advice)


def _owner(inspection: Inspection, path: Path) -> str:
    for name, distribution in inspection.env.distributions.items() if inspection.env else ():
        entry = os.path.relpath(path, distribution.info.parent)
        if any(recorded.path == entry for recorded in installed.record(distribution.info, path.name)):
            return f"{name} {distribution.version}"
    return "this env"

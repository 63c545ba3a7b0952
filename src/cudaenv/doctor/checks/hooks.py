"""Whether cudaenv's own files are in place."""

from __future__ import annotations

from collections.abc import Iterator

from cudaenv.activation import hooks
from cudaenv.doctor.finding import ERROR, WARNING, Finding, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.project import remembered
from cudaenv.toolkit import folders


def lost(inspection: Inspection) -> list[str]:
    if not inspection.view:
        return []
    minor, prefix = inspection.view.name, inspection.prefix
    names = [*hooks.shell_files(prefix, inspection.state), *hooks.venv_scripts(prefix)]
    found = [f"{name} is missing, or was rewritten" for name in names]
    if (inspection.view / "preload").is_dir() and inspection.env and not inspection.has_startup_hook:
        found.append("cudaenv.pth is missing")
    if not (inspection.view / "version").exists() or not folders.holds(
        prefix.toolkit(minor), minor, inspection.state["toolkits"][minor]
    ):
        found.append(f"the files of CUDA {minor} are missing")
    return found


def _damage(inspection: Inspection) -> str:
    """Return what is wrong with the selected toolkit's files, as far as their times show. `sync` hashes them all."""
    if not inspection.view:
        return ""
    minor = inspection.view.name
    return folders.damage(inspection.prefix.toolkit(minor), inspection.state["toolkits"][minor]["packages"], False)


def check(inspection: Inspection) -> Iterator[Finding]:
    if evidence := lost(inspection):
        message = "Activating this env does not reach its toolkit: the env was moved, or its scripts were made again."
        yield fixable("hook-lost", ERROR, message, evidence[:3])
    elif damage := _damage(inspection):
        message = "The selected toolkit's files are damaged."
        yield fixable("toolkit-damaged", ERROR, message, [damage])
    elif not inspection.state["toolkits"] and (record := remembered.load(inspection.prefix)):
        message = "This env had a toolkit before it was made again."
        yield Finding(
            "hook-lost",
            WARNING,
            message,
            [f"it held CUDA {', '.join(record['toolkits'])}"],
            command=("cudaenv", "sync"),
        )

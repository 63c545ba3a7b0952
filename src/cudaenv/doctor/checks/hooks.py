"""Whether cudaenv's own files are in place."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from cudaenv.activation import hooks
from cudaenv.doctor.finding import ERROR, WARNING, Finding, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import ownership
from cudaenv.project import remembered
from cudaenv.toolkit import folders


def _to_renew(inspection: Inspection) -> list[str]:
    """Return the hooks that `sync` would write."""
    prefix, state = inspection.prefix, inspection.state
    return [
        *hooks.shell_files(prefix, state),
        *hooks.venv_scripts(prefix),
        *hooks.startup_files(prefix, state, inspection.env),
    ]


def _is_from_earlier_release(inspection: Inspection) -> bool:
    """Return whether the hooks are as an earlier release wrote them for this prefix, so that they work as they did."""
    script = inspection.prefix.path / "etc/cudaenv/activate.sh"
    text = script.read_text(errors="surrogateescape") if script.is_file() else ""
    prefix, state = inspection.prefix, inspection.state
    if f"={shlex.quote(str(prefix))}\n" not in text:
        return False
    outdated = [*hooks.shell_files(prefix, state), *hooks.startup_files(prefix, state, inspection.env)]
    is_untouched = bool(outdated) and all(ownership.owns_file(prefix, state, name) for name in outdated)
    return "(hook format 1)" in text or is_untouched


def lost(inspection: Inspection) -> list[str]:
    if not inspection.view:
        return []
    minor, prefix = inspection.view.name, inspection.prefix
    if _is_from_earlier_release(inspection):
        names = [name for name in hooks.venv_scripts(prefix) if name not in hooks.scripts_with_blocks(prefix)]
        names += [name for name in inspection.state["files"] if not (prefix.path / name).exists()]
    else:
        names = _to_renew(inspection)
    found = [f"{name} is missing, or was rewritten" for name in names]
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
        message = "Not every way into this env reaches its toolkit: it was moved, or its scripts or Python changed."
        yield fixable("hook-lost", ERROR, message, evidence[:3])
    elif damage := _damage(inspection):
        message = "The selected toolkit's files are damaged."
        yield fixable("toolkit-damaged", ERROR, message, [damage])
    elif inspection.view and _is_from_earlier_release(inspection):
        message = "An earlier cudaenv wrote this env's hooks, so not every way into it gets the whole toolkit."
        yield fixable("not-activated", WARNING, message, [f"{name} is outdated" for name in _to_renew(inspection)[:1]])
    elif not inspection.state["toolkits"] and (record := remembered.load(inspection.prefix)):
        message = "This env had a toolkit before it was made again."
        yield Finding(
            "hook-lost",
            WARNING,
            message,
            [f"it held CUDA {', '.join(record['toolkits'])}"],
            command=("cudaenv", "sync"),
        )

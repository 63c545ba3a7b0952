"""Planning `undo`: the newest change, backwards, unless the user has since changed the same thing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from cudaenv.errors import CudaenvError
from cudaenv.journal import history, steps
from cudaenv.journal.change import Change, Entry
from cudaenv.probe import python
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import files

HINT = "put that back as it was; or leave it, and make the change with `cudaenv add`, `use` or `remove`"


class UndoPlan(NamedTuple):
    change: Change
    command: str
    actions: list[str]
    left_out: set[str]  # entries of the change whose result stays
    notes: list[str]


def plan(snapshot: Snapshot) -> UndoPlan:
    changes = history.changes(snapshot.prefix)
    if not changes:
        hint = f"cudaenv keeps the last {history.LENGTH} changes; `cudaenv remove --all` takes out all that it made"
        raise CudaenvError("nothing-to-undo", f"there is no change to undo in {snapshot.prefix}", hint)
    change = changes[-1]
    try:
        summary, entries = change.summary(), change.entries()
    except (FileNotFoundError, ValueError) as error:
        hint = "run `cudaenv undo --forget`"
        raise CudaenvError("cannot-undo", f"the record in {change.folder} is damaged", hint, str(error)) from None
    message = f"`cudaenv {summary['command']}` cannot be undone"
    staying = _wheels_that_stay(snapshot, entries, message)
    going = [entry for entry in entries if entry["wheel"] not in staying]
    for entry in reversed(going):
        for step, path, saved in change.places(entry):
            if not step.is_about_content:
                continue
            if step.before and not os.path.lexists(saved):
                hint = "run `cudaenv undo --forget`"
                raise CudaenvError("cannot-undo", message, hint, f"what it kept of {path} is gone")
            if steps.fingerprint(path) != summary["fingerprints"][step.path]:
                raise CudaenvError("changed-since", message, HINT, f"{_newest_in(path)} has changed since")
    return UndoPlan(
        change,
        summary["command"],
        [entry["undo"] for entry in reversed(going)],
        {entry["id"] for entry in entries if entry not in going},
        [f"{name} stays, since it is needed by {', '.join(users)}" for name, users in staying.items()],
    )


def _wheels_that_stay(snapshot: Snapshot, entries: list[Entry], message: str) -> dict[str, list[str]]:
    """Return the wheels that the change added and others now need. Raise if they need a version that it replaced."""
    going = {entry["wheel"]: _earlier_version(entry) for entry in entries if entry["wheel"] in snapshot.state["wheels"]}
    if not going:
        return {}
    from cudaenv.planning import wheels

    staying = wheels.still_needed(snapshot, going, restores_originals=False)
    for name, users in staying.items():
        if going[name]:
            hint = f"uninstall {users[0]} first, or keep this {name}"
            raise CudaenvError("changed-since", message, hint, f"{users[0]} cannot work with {name} {going[name]}")
    return staying


def _earlier_version(entry: Entry) -> str:
    replaced = (Path(step.path) for step in entry["steps"] if step.before and step.path.endswith("/METADATA"))
    parsed = (python.parse_info_name(path.parent.name) for path in replaced)
    return next((found[1] for found in parsed if found and found[0] == entry["wheel"]), "")


def _newest_in(path: Path) -> str:
    """Return the path to name: for a folder, with its newest file, which is most likely the user's."""
    entries = [entry for _, entry in files.walk(path)] if files.is_folder(path) else []
    if not entries:
        return os.path.normpath(path)
    newest = max(entries, key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns)
    return f"{path} (its newest file is {os.path.relpath(newest.path, path)})"

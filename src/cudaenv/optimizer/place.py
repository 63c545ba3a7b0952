"""Placing binaries in a copy of bitsandbytes, and taking them out again."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv.inside import startup
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Repair, State
from cudaenv.optimizer import package
from cudaenv.optimizer.package import Copy
from cudaenv.system import files


def placed(prefix: Prefix, state: State, copy: Copy) -> dict[str, Path]:
    repair = state["repair"]
    names = repair["placed"] if repair and package.is_repaired(prefix, copy, repair) else []
    return {name: package.store(prefix) / "placed" / name for name in names}


def is_done(prefix: Prefix, state: State, copy: Copy, placements: dict[str, Path]) -> bool:
    current = placed(prefix, state, copy)
    if current.keys() != placements.keys() or (state["repair"] and not current):
        return False
    pairs = [
        pair for name, source in placements.items() for pair in ((current[name], source), (copy.folder / name, source))
    ]
    return all(startup.same(str(one), str(other)) for one, other in pairs)


def set_aside(folder: Path, placements: dict[str, Path]) -> dict[str, Path]:
    """Links to the same files that outlast an `undo`."""
    files.remove(folder)
    for name, source in placements.items():
        files.link_or_copy(source, folder / name)
    return {name: folder / name for name in placements}


def apply(prefix: Prefix, state: State, copy: Copy, placements: dict[str, Path]) -> None:
    store = package.store(prefix)
    set_aside(store / "next", placements)
    undo(prefix, state)
    if not placements:
        return
    displaced = set_aside(store / "displaced", {n: copy.folder / n for n in placements if (copy.folder / n).exists()})
    (store / "next").rename(store / "placed")
    state["repair"] = Repair(
        package=os.path.relpath(os.path.realpath(copy.folder), os.path.realpath(prefix.path)),
        release=copy.release,
        witness=os.path.relpath(copy.witness, copy.folder),
        checksum=startup.checksum(str(copy.witness)),
        placed=sorted(placements),
        displaced=sorted(displaced),
    )
    prefix.write(state)
    startup.mend(str(prefix.path), state["repair"])


def undo(prefix: Prefix, state: State) -> None:
    if repair := state["repair"]:
        sweep(prefix, repair)
        startup.mend(str(prefix.path), repair, keep=False)
        state["repair"] = None
        prefix.write(state)
    for name in ("placed", "displaced"):
        files.remove(package.store(prefix) / name)


def sweep(prefix: Prefix, repair: Repair) -> None:
    """Remove the half-written files that a killed process left in the package."""
    folder = prefix.path / repair["package"]
    for path in (*(folder / name for name in repair["placed"]), (folder / repair["witness"]).with_name("RECORD")):
        files.remove_temporaries(path)

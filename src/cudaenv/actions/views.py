"""Bringing the views, and the start-up hook that reads them, into line with the toolkits and the env's packages."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from cudaenv.activation import hooks, links, preload, variables, view
from cudaenv.activation.view import Entries
from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import Edits, Workspace
from cudaenv.model import ownership
from cudaenv.model.desired import Desired, Toolkit, is_second_cudnn
from cudaenv.model.gpus import capabilities
from cudaenv.model.versions import numbers
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import host_compiler
from cudaenv.toolkit.resolve import has_nvcc


def _serves(other: Toolkit, toolkit: Toolkit) -> bool:
    """Return whether `other` holds libraries for packages that `toolkit` cannot serve."""
    is_same_major = numbers(other["requested"])[0] == numbers(toolkit["requested"])[0]
    return other is not toolkit and (is_second_cudnn(other) if is_same_major else bool(other["needed"]))


def wanted_views(snapshot: Snapshot, desired: Desired) -> dict[str, Entries]:
    own = links.EnvLibraries.of(snapshot.prefix, snapshot.env)
    alias = preload.needs_driver_alias(for_another_machine=bool(desired["gpu"] or desired["driver"]))
    gpus = sorted(set(capabilities(desired["gpu"]))) if desired["gpu"] else []
    views = {}
    for minor, toolkit in desired["toolkits"].items():
        host = host_compiler.choose(snapshot, toolkit) if has_nvcc(toolkit["packages"]) else None
        others = sorted(name for name, other in desired["toolkits"].items() if _serves(other, toolkit))
        views[minor] = view.entries(snapshot.prefix, minor, own, alias, host, gpus, others)
    return views


class RenewViews(NamedTuple):
    """What a view holds depends on the files of the toolkit and the wheels, so it is worked out after those."""

    def describe(self) -> Description:
        return Description("renew the links to CUDA's libraries", "put the links to CUDA's libraries back as they were")

    def stage(self, work: Workspace) -> Edits:
        views, edits = wanted_views(work.snapshot, work.state), Edits()
        for minor, entries in views.items():
            folder = work.prefix.view(minor)
            if not os.path.lexists(folder):
                edits[folder] = _new_view(work, entries)
            elif changes := view.changes(folder, entries):
                edits |= {folder / name: _staged(work, entry) for name, entry in changes.items()}
        for name, content in hooks.startup_files(work.prefix, work.state, work.snapshot.env).items():
            edits |= work.own(name, work.file(content))
        if hooks.lacks_nvcc_link(work.prefix, work.state):
            work.state["files"][hooks.NVCC_LINK] = ownership.LINK + hooks.NVCC_TARGET
            edits[work.prefix.path / hooks.NVCC_LINK] = work.link(hooks.NVCC_TARGET)
        return edits


def _staged(work: Workspace, entry: str | bytes | None) -> Path | None:
    if entry is None:
        return None
    return work.link(entry) if isinstance(entry, str) else work.file(entry, mode=0o755)


def _new_view(work: Workspace, entries: Entries) -> Path:
    folder = work.new_path()
    for name in {*variables.LINK_FOLDERS, *map(os.path.dirname, entries)}:
        os.makedirs(folder / name, exist_ok=True)
    for name, entry in {**entries, view.RECORD: view.record(entries)}.items():
        if isinstance(entry, str):
            os.symlink(entry, f"{folder}/{name}")
        else:
            (folder / name).write_bytes(entry)
            (folder / name).chmod(0o755)
    return folder

"""Placing binaries in a copy of bitsandbytes, and taking them out again."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cudaenv.inside import placement
from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import Edits, Workspace, kept_path
from cudaenv.model.state import Repair
from cudaenv.optimizer import accept, package


class PlaceBinaries(NamedTuple):
    folder: Path  # the package's
    sources: Mapping[str, Path]  # by the name that each gets

    def describe(self) -> Description:
        listed = ", ".join(self.sources)
        return Description(f"place {listed}", f"remove {listed}")

    def stage(self, work: Workspace) -> Edits:
        copy, store, edits = package.at(self.folder), package.store(work.prefix), Edits()
        displaced = sorted(name for name in self.sources if os.path.lexists(self.folder / name))
        for name in displaced:
            edits[store / "displaced" / name] = work.same_file(self.folder / name)
        for name, source in self.sources.items():
            edits[store / "placed" / name] = staged = work.copy(source)
            edits[self.folder / name] = work.same_file(staged)
        work.state["repair"] = repair = Repair(
            package=work.prefix.relative(self.folder),
            release=copy.release,
            release_marker=os.path.relpath(copy.release_marker, self.folder),
            checksum=placement.checksum(str(copy.release_marker)),
            placed={name: placement.checksum(str(source)) for name, source in self.sources.items()},
            displaced=displaced,
            hand_placed=[name for name in displaced if not accept.is_shipped(copy, name, self.folder / name)],
        )
        return edits | _record_edit(work, repair, listed=True)


class RemoveBinaries(NamedTuple):
    repair: Repair

    def describe(self) -> Description:
        listed = ", ".join(self.repair["placed"])
        return Description(f"remove {listed}", f"place {listed}", removes=True)

    def stage(self, work: Workspace) -> Edits:
        repair, store, edits = self.repair, package.store(work.prefix), Edits()
        folder = package.repaired_folder(work.prefix, repair)
        same_release = placement.checksum(str(folder / repair["release_marker"])) == repair["checksum"]
        for name in repair["placed"]:
            path, ours, earlier = folder / name, store / "placed" / name, store / "displaced" / name
            is_ours = placement.is_placed(repair, str(path))
            has_earlier = name in repair["displaced"] and os.path.lexists(earlier)
            if has_earlier and same_release and (is_ours or not os.path.lexists(path)):
                edits[path] = work.same_file(earlier)
            else:
                if is_ours:
                    edits[path] = None
                if has_earlier and name in repair["hand_placed"]:
                    why = "was your own file, and cannot go back since bitsandbytes has changed"
                    edits[kept_path(work.prefix, path, why)] = work.same_file(earlier)
            if (
                ours.is_file()
                and not placement.is_placed(repair, str(ours))
                and not placement.same(str(ours), str(path))
            ):
                edits[kept_path(work.prefix, path, "was a binary of yours")] = work.same_file(ours)
            edits[ours] = None
            if has_earlier:
                edits[earlier] = None
        work.state["repair"] = None
        return edits | (_record_edit(work, repair, listed=False) if same_release else {})


def _record_edit(work: Workspace, repair: Repair, listed: bool) -> Edits:
    """Return the edit that lists the placed binaries in RECORD, so that pip removes them with their release."""
    marker = package.repaired_folder(work.prefix, repair) / repair["release_marker"]
    record = Path(os.path.normpath(marker)).with_name("RECORD")
    if not record.is_file():
        return {}
    return {record: work.file(placement.record_with(record.read_bytes(), repair, listed), like=record)}

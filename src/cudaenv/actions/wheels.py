"""Installing and removing distributions. pip or uv installs into a folder aside, and the journal moves the files in.

Whatever an installation replaces of the user's is kept in `optimizer/original/NAME`, for `remove --all` to put back.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from cudaenv import events
from cudaenv.actions.wheel_files import existing_files, normal
from cudaenv.errors import OptimizerError
from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import IF_EMPTY, Edits, Workspace, kept_path
from cudaenv.model import ownership
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Wheel
from cudaenv.optimizer import package, wheels
from cudaenv.probe import python
from cudaenv.probe.python import Distribution
from cudaenv.system import cache_entries, files


def originals_folder(prefix: Prefix, name: str) -> Path:
    return package.store(prefix) / "original" / name


def originals(prefix: Prefix, name: str) -> dict[str, Path]:
    """Return the kept files of the user's, by their path relative to site-packages."""
    folder = originals_folder(prefix, name)
    return {unquote(stored): folder / stored for stored in files.listdir(folder)}


def original_version(prefix: Prefix, name: str) -> str:
    """Return the version of the user's own copy that is kept; empty if there is none."""
    folders = (python.parse_info_name(path.partition("/")[0]) for path in originals(prefix, name))
    return next((parsed[1] for parsed in folders if parsed and parsed[0] == name), "")


class InstallWheel(NamedTuple):
    name: str
    site: Path
    version: str  # empty if the installer chooses
    replaces: Distribution | None
    replaces_ours: bool
    missed_by: list[str]
    unpacked: Path | None = None  # a .dist-info to copy the distribution from; without it the installer is run
    arguments: Sequence[str] = ()  # for the installer
    built_from: str = ""

    def describe(self) -> Description:
        new = f"{self.name} {self.version}".strip()
        if self.replaces:
            old = f"{self.name} {self.replaces.version}"
            return Description(f"replace {old} with {new}", f"replace {new} with {old}", True, (self.name, self.site))
        return Description(f"install {new}", f"remove {new}", wheel=(self.name, self.site))

    def stage(self, work: Workspace) -> Edits:
        env = work.snapshot.env
        assert env
        site = work.new_path() / "a/b/c/site"  # a RECORD reaches up from here to bin and share
        if self.unpacked:
            names = _transfer(self.unpacked, site, copy=True)
        else:
            work.client.hold_cache()
            with cache_entries.scratch("wheel") as scratch:  # a killed cudaenv's pip goes on writing
                info = wheels.install_aside(env, self.name, self.arguments, scratch, work.client.settings.offline)
                names = _transfer(info, site, copy=False)
        distribution = python.distributions(site)[self.name]
        names = _mark_as_ours(distribution.info, names)
        old = existing_files(self.replaces.info) if self.replaces else []
        edits = self._keep_originals(work, env.site, old, names)
        edits |= {normal(env.site, name): None for name in old}
        edits |= {normal(env.site, name): normal(site, name) for name in _largest_new_parts(env.site, names)}
        edits |= _emptied_folders(env.site, old)
        work.state["wheels"][self.name] = Wheel(
            version=distribution.version,
            site=work.prefix.relative(env.site),
            built_from=self.built_from,
            missed_by=self.missed_by,
            installed_before=0,
        )
        work.snapshot = work.snapshot.renewed()
        return edits

    def _keep_originals(self, work: Workspace, site: Path, old: list[str], new: list[str]) -> Edits:
        """Keep the user's own copy, and any other file that the new one overwrites."""
        overwritten = [name for name in set(new) - set(old) if os.path.lexists(site / name)]
        if folders := [name for name in overwritten if files.is_folder(site / name)]:
            message = f"{self.name} has a file where the env has the folder {site / folders[0]}"
            raise OptimizerError("in-the-way", message, "move that folder elsewhere, then run the command again")
        for name in overwritten:
            events.listener.warn(f"{self.name} replaces {normal(site, name)}, which `cudaenv remove --all` puts back")
        kept = {name: site / name for name in (*overwritten, *([] if self.replaces_ours else old))}
        if not kept:
            return {}
        earlier, edits, folder = originals(work.prefix, self.name), Edits(), work.new_path()
        for name in kept.keys() & earlier.keys():
            why = "is in the way of the new release"
            edits[kept_path(work.prefix, kept[name], why)] = work.same_file(kept[name])
        for name, path in (kept | earlier).items():
            files.link_or_copy(path, folder / quote(name, safe=""))
        return edits | {originals_folder(work.prefix, self.name): folder}


class RemoveWheel(NamedTuple):
    """Remove our copy, if it is still there, and put back what it replaced."""

    name: str
    site: Path
    ours: Distribution | None
    original_version: str

    def describe(self) -> Description:
        new, old = f"{self.name} {self.ours.version if self.ours else ''}", f"{self.name} {self.original_version}"
        if not self.ours:
            return Description(f"restore your {old}".strip(), f"remove {old}".strip(), True, (self.name, self.site))
        if self.original_version:
            return Description(
                f"replace {new} with your {old}", f"replace {old} with {new}", True, (self.name, self.site)
            )
        return Description(f"remove {new}", f"restore {new}", True, (self.name, self.site))

    def stage(self, work: Workspace) -> Edits:
        old = existing_files(self.ours.info) if self.ours else []
        edits: Edits = {normal(self.site, name): None for name in old}
        for name, kept in originals(work.prefix, self.name).items():
            if (path := normal(self.site, name)) in edits or not os.path.lexists(path):
                edits[path] = work.same_file(kept)
            elif not files.is_copy_of(kept, path):
                edits[kept_path(work.prefix, path, "had an earlier file of yours")] = work.same_file(kept)
        edits[originals_folder(work.prefix, self.name)] = None
        return edits | _emptied_folders(self.site, old)


class ReleaseOriginal(NamedTuple):
    """Let go of a kept copy that cannot go back."""

    name: str
    version: str
    keep: bool  # it may be the only copy; otherwise the user has since installed another in its place

    def describe(self) -> Description:
        what = f"the saved copy of {self.name} {self.version}".strip()
        if self.keep:
            return Description(f"move {what} to opt/cudaenv/kept", f"move {what} back", removes=True)
        return Description(f"remove {what}, since you have installed another", f"restore {what}", removes=True)

    def stage(self, work: Workspace) -> Edits:
        folder, edits = originals_folder(work.prefix, self.name), Edits()
        if self.keep:
            kept = kept_path(work.prefix, folder, "holds your earlier copy, which cannot go back")
            edits[kept] = staged = work.new_path()
            for name, path in originals(work.prefix, self.name).items():
                files.link_or_copy(path, staged / name.replace("../", ""))
        return edits | {folder: None}


def _transfer(info: Path, site: Path, copy: bool) -> list[str]:
    """Bring a distribution's files into the folder `site`, and return their names."""
    names = existing_files(info)
    if copy:  # with binaries that the user added by hand, and without the `tests` that some releases put at the top
        added = [f"{package.NAME}/{name}" for name, _ in files.walk(info.parent / package.NAME)]
        names = sorted({name for name in (*names, *added) if name.startswith(package.NAME)})
    names = [name for name in names if not os.path.isabs(name) and normal(site, name).is_relative_to(site.parents[3])]
    for name in names:
        target = normal(site, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if copy:
            shutil.copy(info.parent / name, target)
        else:
            files.link_or_copy((info.parent / name).resolve(), target)  # uv may have linked to its cache
    return names


def _mark_as_ours(info: Path, names: list[str]) -> list[str]:
    """Write INSTALLER, which proves the copy ours until pip or uv replaces it, and a RECORD to match."""
    from installer.records import Hash, RecordEntry
    from installer.utils import construct_record_file, copyfileobj_with_hashing

    files.write(info / "INSTALLER", f"{ownership.INSTALLER}\n")
    files.remove(info / "direct_url.json")  # it names a path in the cache, which `pip freeze` would print
    record = f"{info.name}/RECORD"
    hashed = sorted({*names, f"{info.name}/INSTALLER"} - {record, f"{info.name}/direct_url.json"})
    entries = [RecordEntry(record, None, None)]
    with open(os.devnull, "wb") as nowhere:
        for name in hashed:
            with normal(info.parent, name).open("rb") as file:
                digest, size = copyfileobj_with_hashing(file, nowhere, "sha256")
            entries.append(RecordEntry(name, Hash("sha256", digest), size))
    with construct_record_file([("purelib", entry) for entry in entries]) as stream:  # type: ignore[misc]
        files.write(info / "RECORD", stream.read())
    return [*hashed, record]


def _largest_new_parts(site: Path, names: Iterable[str]) -> list[str]:
    """Return `names`, but a top folder that `site` lacks in place of its files: one rename moves them all."""
    tops = {name: name.partition("/")[0] for name in names}
    new = {top for top in set(tops.values()) if not os.path.lexists(site / top)}
    return list(dict.fromkeys(top if top in new else name for name, top in tops.items()))


def _emptied_folders(site: Path, names: Iterable[str]) -> Edits:
    """Return the edits that remove each folder in `site` that the files `names` leave empty."""
    folders = {folder for name in names if not name.startswith("..") for folder in Path(name).parents[:-1]}
    return {site / folder: IF_EMPTY for folder in sorted(folders, key=lambda folder: -len(folder.parts))}

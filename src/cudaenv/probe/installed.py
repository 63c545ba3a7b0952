"""Installed distributions: the files that each has, and what each requires."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cudaenv.probe import python

if TYPE_CHECKING:
    from installer.records import RecordEntry
    from packaging.requirements import Requirement


def record(info: Path, containing: str = "") -> list[RecordEntry]:
    """Return the entries of a .dist-info's RECORD, or only those whose line contains some text."""
    from installer.records import InvalidRecordEntry, RecordEntry, parse_record_file

    path = info / "RECORD"
    lines = path.read_text(encoding="utf-8", errors="surrogateescape").splitlines() if path.is_file() else []
    entries = []
    for line in (line for line in lines if line and containing in line):
        with suppress(InvalidRecordEntry):
            entries += [RecordEntry.from_elements(*row) for row in parse_record_file([line])]
    return [entry for entry in entries if "__pycache__/" not in entry.path]


def recorded_paths(info: Path) -> list[str]:
    """Return the paths in a RECORD. Parsing it as CSV would take a second in a large env."""
    with suppress(OSError):
        return re.findall(r"(?m)^[^,\n]+", os.fsdecode((info / "RECORD").read_bytes()))
    return []


def matches(entry: RecordEntry, path: Path) -> bool:
    """Return whether `path` is the file whose hash a RECORD entry gives."""
    if not entry.hash_ or not path.is_file():
        return False
    with path.open("rb") as file:
        return entry.validate_stream(file)


def changed_files(info: Path) -> list[Path]:
    """Return the files of a distribution that are missing or differ from its RECORD."""
    entries = (entry for entry in record(info) if entry.hash_)
    return [info.parent / entry.path for entry in entries if not matches(entry, info.parent / entry.path)]


def is_from_source(info: Path) -> bool:
    """Return whether it was installed from a folder or a repository, so that no index has the same code."""
    path = info / "direct_url.json"
    return path.is_file() and re.search(rb'"(dir|vcs)_info"', path.read_bytes()) is not None


def installer_name(info: Path) -> str:
    path = info / "INSTALLER"
    return path.read_text(errors="replace").strip() if path.is_file() else ""


def requirements(metadata: Path) -> Iterator[Requirement]:
    from packaging.metadata import parse_email
    from packaging.requirements import InvalidRequirement, Requirement

    headers = metadata.read_bytes().partition(b"\n\n")[0] if metadata.is_file() else b""
    texts = parse_email(headers)[0].get("requires_dist", [])
    if metadata.with_name("requires.txt").is_file():  # an older .egg-info
        from importlib.metadata import Distribution

        texts = Distribution.at(metadata.parent).requires or []
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def applying(info: Path, python_version: tuple[int, ...]) -> Iterator[Requirement]:
    """Yield what a distribution requires on this system and Python, without its extras."""
    version = ".".join(map(str, python_version))
    markers = {"python_version": version.rpartition(".")[0], "python_full_version": version, "extra": ""}
    for requirement in requirements(info / ("METADATA" if info.suffix == ".dist-info" else "PKG-INFO")):
        with suppress(ValueError, KeyError):
            if not requirement.marker or requirement.marker.evaluate(markers):
                yield requirement


def required_names(info: Path) -> set[str]:
    """Return the distributions that one requires, with any of its extras."""
    return {python.canonical_name(requirement.name) for requirement in requirements(info / "METADATA")}


def of_extra(info: Path, name: str) -> Requirement | None:
    """Return what a distribution's extra `name` requires of `name` itself, as transformers[torch] does of torch."""
    listed = requirements(info / "METADATA")
    return next((one for one in listed if one.name == name and f'extra == "{name}"' in str(one.marker)), None)


def exact_pin(info: Path, name: str) -> str:
    """Return the one version of `name` that a distribution always requires; empty if it takes several."""
    always = (found for found in requirements(info / "METADATA") if found.name == name and not found.marker)
    return next((pin.version for found in always for pin in found.specifier if pin.operator == "=="), "")


def dependents(
    site: Path, names: Collection[str], also: Mapping[str, Path] | None = None
) -> dict[str, dict[str, Requirement]]:
    """For each of `names`, return the distributions in `site` that require it, by the name of their .dist-info.

    `also` gives the METADATA of further ones. An extra counts if another distribution asks for it. No Python is run,
    since the env's may be broken.
    """
    infos = [distribution.info for distribution in python.distributions(site).values()]
    metadata = {info.name: info / ("METADATA" if info.suffix == ".dist-info" else "PKG-INFO") for info in infos}
    declared = {info: list(requirements(path)) for info, path in {**metadata, **(also or {})}.items()}
    extras: dict[str, set[str]] = {}
    version = site.parent.name.removeprefix("python").rstrip("t")
    markers = {"python_version": version, "python_full_version": f"{version}.0"} if version[:2] == "3." else {}

    def applies(requirement: Requirement, extra: str) -> bool:
        with suppress(ValueError, KeyError):
            return not requirement.marker or requirement.marker.evaluate({**markers, "extra": extra})
        return True

    for requirement in (requirement for listed in declared.values() for requirement in listed):
        if requirement.extras and applies(requirement, ""):
            extras.setdefault(python.canonical_name(requirement.name), set()).update(requirement.extras)
    result: dict[str, dict[str, Requirement]] = {name: {} for name in names}
    for info, listed in declared.items():
        owner = python.canonical_name(info.partition("-")[0])
        for requirement in listed:
            name = python.canonical_name(requirement.name)
            if name in result and any(applies(requirement, extra) for extra in ("", *extras.get(owner, ()))):
                result[name][info] = requirement
    return result

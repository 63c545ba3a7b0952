"""What the project asks of torch, and what would put its old torch back after a change."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from packaging.utils import canonicalize_name

from cudaenv.model import torch_builds
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.probe import project_files
from cudaenv.probe.project_root import trainer_in
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import cuda_clues, envs
from cudaenv.project.dependencies.listing import Dependency, Listing
from cudaenv.system.secrets import redact

LOCK_FILES = (".lock", "pylock.toml")


def wanted(listings: list[Listing]) -> tuple[Version, Version]:
    """Return the newest release that the project allows, and the CUDA that it names. Either may be empty."""
    clue = cuda_clues.of_torch(listings)
    cuda = max(clue.minors) if clue else ()
    family = ("torch", *torch_builds.companions())
    for listing in listings:
        limits = [one for one in listing.dependencies + listing.constraints if one.name in family and one.specifier]
        if exact := next((one.exact_version for one in limits if one.name == "torch" and one.exact_version), ""):
            return (*numbers(exact), 0)[:3], cuda
        if allowed := [
            release for release in torch_builds.releases() if limits and all(_allows(one, release) for one in limits)
        ]:
            return max(allowed), cuda
    return (), cuda


def _allows(limit: Dependency, torch: Version) -> bool:
    """Return whether a limit on torch or on a companion admits this release of torch."""
    version = dotted(torch) if limit.name == "torch" else torch_builds.companion_specifier(limit.name, torch, False)[2:]
    if limit.exact_version:
        return numbers(limit.exact_version) == numbers(version)
    return bool(version) and version in limit.specifier


def departures(snapshot: Snapshot, listings: list[Listing], versions: Mapping[str, str], index: str) -> list[str]:
    """Return lines for the user on each pin that the new `versions` break. `index` is the one that they come from."""
    lines = []
    for listing in listings:
        broken = [one for one in listing.dependencies if one.name in versions and _rejects(one, versions[one.name])]
        if not broken or listing.name.endswith(LOCK_FILES):
            continue
        pins = ", ".join(dict.fromkeys(f"{one.name}{one.specifier}" for one in broken))
        lines += [
            f"This departs from {listing.name}, which asks for {pins}. To keep the change:",
            *_edits(snapshot, listing, broken, versions),
        ]
        if index:
            lines.append(f"  take torch from the index {index}")
        elif "torch" in versions:
            lines.append("  drop any index or +cu tag that it names for torch")
    trainer = trainer_in(snapshot.folder)["name"]
    if lines and trainer:
        lines.append(f"Until then, {trainer}'s launcher or updater may put the old versions back.")
    lock = next((listing for listing in listings if listing.name == "uv.lock"), None)
    is_uvs = snapshot.prefix.path.resolve() == envs.uv_env(snapshot.folder).resolve()
    if (
        lock
        and is_uvs
        and any(one.name in versions and one.exact_version != versions[one.name] for one in lock.dependencies)
    ):
        family = [
            f"{name}=={version}"
            for name, version in versions.items()
            if name in ("torch", *torch_builds.companions()) and lock.named(name)
        ]
        family = family or [f"{name}=={version}" for name, version in versions.items() if lock.named(name)]
        lines.append("`uv sync` and `uv run` would put back the versions in uv.lock. To keep the change:")
        if index:
            lines.append(
                f'  in pyproject.toml, give torch a [[tool.uv.index]] with url = "{index}" and explicit = true'
            )
        lines.append(f"  run `uv add {' '.join(family)}`")
    return lines


def _rejects(dependency: Dependency, version: str) -> bool:
    """Return whether installing from the file again would replace this version."""
    return not dependency.is_conda and not dependency.specifier.contains(version, prereleases=True)


def _edits(
    snapshot: Snapshot, listing: Listing, broken: list[Dependency], versions: Mapping[str, str]
) -> Iterator[str]:
    """Yield each line of the listing's files that holds one of the pins, as it should read."""
    clause = r"\s*(?:[=~!<>]=|[<>])=?\s*[\w.+*]+"
    clauses = rf"{clause}(?:\s*,{clause})*"
    names = "|".join(dict.fromkeys(re.escape(one.name).replace(r"\-", "[-_.]") for one in broken))
    pin = re.compile(rf"(?i)(?<![\w.-])({names})(\[[^\]]*\])?(?:{clauses}|\s*\({clauses}\s*\))")
    left = {one.name for one in broken}

    def changed(match: re.Match[str]) -> str:
        left.discard(name := canonicalize_name(match[1]))
        return f"{match[1]}{match[2] or ''}=={versions[name]}"

    for path in filter(os.path.isfile, dict.fromkeys(listing.files)):
        text = project_files.text(path)
        for number, line in enumerate(text.splitlines(), 1):
            marker = line.partition(";")[2].partition("#")[0].strip() if path.suffix in (".txt", ".in") else ""
            if (
                not line.lstrip().startswith("#")
                and listing.applies(marker)
                and (new := pin.sub(changed, line)) != line
            ):
                hashes = ", with new hashes" * ("--hash" in text)
                place = os.path.relpath(path, snapshot.working_folder)
                yield f"  {place}, line {number}{hashes}: {redact(new.strip())}"
    yield from (f"  ask for {name} {versions[name]}" for name in sorted(left))

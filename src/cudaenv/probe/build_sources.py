"""What the text of a build's source names: a path, a release on the package index, or neither."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaenv.probe.python import canonical_name
from cudaenv.system.secrets import without_login


class Release(NamedTuple):
    name: str  # canonical
    versions: str  # "==1.2", or a range

    def __str__(self) -> str:
        return self.name + self.versions


def path_of(text: str, folder: Path) -> Path | None:
    """Return the file or folder that `text` names from `folder`. One that exists outranks any other reading."""
    path = os.path.abspath(folder / os.path.expanduser(text))
    return Path(path) if text and os.path.exists(path) else None


def release_of(text: str) -> Release | None:
    """Parse NAME==VERSION or a range. A bare name is no release, since it may be a mistyped folder."""
    match = re.fullmatch(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:\[[\w\s,.-]*\]\s*)?([=<>~!][^/]*)", text, re.ASCII)
    if not match:
        return None
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        versions = str(SpecifierSet(match[2].lower()))
    except InvalidSpecifier:
        return None
    return Release(canonical_name(match[1]), versions) if re.search(r"\d", versions) else None


def stored_text(text: str, folder: Path) -> str:
    """Return a source as the state records it: an absolute path, a release in one spelling, or a URL without login."""
    return str(path_of(text, folder) or release_of(text) or without_login(text))


def are_same(one: str, other: str, folder: Path) -> bool:
    """Return whether a build of one source replaces a build of the other. Two releases of one project do."""

    def identity(text: str) -> str:
        stored = stored_text(text, folder)
        return release.name if (release := release_of(stored)) else stored

    return identity(one) == identity(other)

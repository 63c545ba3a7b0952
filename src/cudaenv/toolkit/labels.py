"""NVIDIA's labels: one conda channel per CUDA release."""

from __future__ import annotations

import re

from cudaenv.conda.client import Client
from cudaenv.conda.index import Index
from cudaenv.conda.parallel import in_parallel
from cudaenv.errors import CudaenvError
from cudaenv.model import releases
from cudaenv.model.versions import Version, dotted, numbers

LOOK_AHEAD = 2  # a release's first label can be X.Y.1
LAST_PATCH = 20


def name(version: Version) -> str:
    return f"nvidia/label/cuda-{dotted(version)}"


def version_of(channel: str) -> Version:
    """Return the release that a label stands for; empty for another channel."""
    match = re.fullmatch(r"nvidia/label/cuda-(\d+\.\d+\.\d+)", channel)
    return numbers(match[1]) if match else ()


def known_patches(minor: Version) -> int:
    return int(releases.facts(minor)["patches"]) if minor in releases.known() else 0


def discover(client: Client, version: Version) -> dict[Version, list[Index]]:
    """Return the labels of this minor that exist. If there seem to be none, no cached 404 is believed."""
    return _discover(client, version, trust_cache=True) or _discover(client, version, trust_cache=False)


def _discover(client: Client, version: Version, trust_cache: bool) -> dict[Version, list[Index]]:
    """Ask for the minor's labels. Channels list none, so those past the known ones are asked for too."""
    minor = version[:2]
    if minor in releases.known() and not known_patches(minor):
        return {}
    if not any(client.channels.allows(name((*minor, patch))) for patch in range(LAST_PATCH)):
        client.channels.url(name((*minor, 0)))

    def ask(label: Version) -> list[Index]:
        is_guess = label[2] >= known_patches(minor) and label != version
        if not client.channels.allows(name(label)):
            return []
        try:
            found = client.indexes(name(label), large=False, may_be_absent=is_guess and trust_cache)
        except CudaenvError as error:
            if error.code == "offline" and is_guess:
                return []
            raise
        return found if any(index.names() for index in found) else []  # a server may answer with an empty index

    labels: dict[Version, list[Index]] = {}
    pending = {*range(known_patches(minor) + LOOK_AHEAD), *version[2:]}
    while pending:
        asked = [(*minor, patch) for patch in sorted(pending)]
        labels.update(zip(asked, in_parallel(client.web, ask, asked, 8), strict=True))
        newest = max((label[2] for label, found in labels.items() if found), default=-1)
        pending = set(range(min(newest + 1 + LOOK_AHEAD, LAST_PATCH))) - {label[2] for label in labels}
    return {label: found for label, found in labels.items() if found}


def nearest_first(chosen: Version, labels: list[Version]) -> list[Version]:
    """Return where to look for a file of `chosen`.

    NVIDIA moves an unchanged file to the next label, so later ones lead.
    """
    return sorted(labels, key=lambda label: (label < chosen, abs(label[2] - chosen[2])))


def places(channel: str) -> list[str]:
    """Return `channel`, and if it is a label, those that its files may have moved to."""
    label = version_of(channel)
    if not label:
        return [channel]
    patches = range(max(known_patches(label[:2]), label[2] + 1) + LOOK_AHEAD)
    return [name(sibling) for sibling in nearest_first(label, [(*label[:2], patch) for patch in patches])]

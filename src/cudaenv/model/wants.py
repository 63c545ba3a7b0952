"""What a user can ask of one toolkit, from the command line or from `cudaenv.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudaenv.errors import UsageError
from cudaenv.model import recipes
from cudaenv.model.state import Toolkit
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.system.secrets import redact

NVIDIA, FORGE = "nvidia", "conda-forge"


class Request(NamedTuple):
    version: Version  # major and minor, with or without a patch
    profile: str
    extras: tuple[str, ...] = ()
    channel: str = ""
    needed: tuple[str, ...] = ()  # packages and extras that the env's binaries lack

    @property
    def minor(self) -> str:
        return dotted(self.version[:2])

    def is_met_by(self, toolkit: Toolkit) -> bool:
        same_source = redact(self.channel).rstrip("/") in ("", toolkit["channel"], toolkit["source"])
        return (
            (
                numbers(toolkit["version"])[: len(self.version)] == self.version
                or toolkit["requested"] == dotted(self.version)
            )
            and (self.profile, sorted(self.extras)) == (toolkit["profile"], sorted(toolkit["extras"]))
            and (same_source or not toolkit["source"])
            and set(self.needed) <= set(toolkit["needed"])
        )


def parse_channel(text: str) -> str:
    word = text.strip()
    if word.lower() in ("", NVIDIA, FORGE):
        return word.lower()
    if re.match(r"(https?|file)://", word):
        return word
    raise UsageError("bad-channel", "the channel is not nvidia, conda-forge or a URL", "give one of those")


def parse_extras(words: Iterable[str]) -> tuple[str, ...]:
    """One spec per name, the last one given: "cudnn", "cudnn=8", "cuDNN==8.9" or "cudnn,nccl"."""
    known = recipes.load("toolkits")["packages"]["extras"]
    found = {}
    for word in (part.strip().lower() for text in words for part in text.split(",")):
        match = re.fullmatch(r"([a-z]+)\s*(?:={0,2}\s*([0-9]+(?:\.[0-9]+)*))?", word)
        if not match or match[1] not in known:
            raise UsageError("bad-extra", f"{word!r} is not an extra", f"choose from {', '.join(known)}, as in cudnn=8")
        found[match[1]] = f"{match[1]}={match[2]}" if match[2] else match[1]
    return tuple(sorted(found.values()))

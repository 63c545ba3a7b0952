"""Dotted numbers: CUDA releases, drivers, compute capabilities."""

from __future__ import annotations

import re

from cudaenv.errors import UsageError

Version = tuple[int, ...]


def numbers(text: str) -> Version:
    """Return the leading dotted numbers of `text`: (2, 5, 1) for "2.5.1+cu124"."""
    match = re.match(r"[0-9]+(\.[0-9]+)*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def driver_text(version: Version) -> str:
    """Return a driver's version as NVIDIA writes it: 535.104.05."""
    return ".".join(f"{part:02}" for part in version)


def parse_cuda(text: str) -> Version:
    """Parse a CUDA version as people type it: 12, 11.8, 11.8.0, cu118, 118, cuda-11.8 or v11.8."""
    bare = re.sub(r"^(cuda|cu|v)[-_ ]?", "", text.strip().lower())
    if re.fullmatch(r"1[0-9]{2,3}", bare):
        return int(bare[:2]), int(bare[2:])
    if re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,3}){0,2}", bare):
        return numbers(bare)
    raise UsageError("bad-version", f"{text!r} is not a CUDA version", "write it as 11.8, 11.8.0, 12 or cu118")

"""From a compiler's or linker's "not found" to the command that adds the part with that file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from cudaenv.doctor.finding import Finding
from cudaenv.doctor.logscan import LONGEST_LINE, Block, squash
from cudaenv.model import parts, recipes
from cudaenv.model.parts import ALL_STATIC, STATIC, Part

NAME = rb"(:?[\w./+-]{1,100})"
STUB = "driver-stub"


class Missing(NamedTuple):
    fault: str
    position: int
    evidence: str
    part: Part | None  # None where adding it would not help


class Wording(NamedTuple):
    gate: bytes  # a plain search for this is faster than the pattern
    pattern: re.Pattern[bytes]
    is_open: bool  # nothing marks the end of the name
    part_of: Callable[[str], Part | None]


@cache
def _wordings() -> list[Wording]:
    found = []
    for kind, part_of in (("headers", parts.of_header), ("libraries", parts.of_library)):
        for text in recipes.load("faults")["missing"][kind]:
            before, after = map(squash, text.split("{}"))
            pattern = re.compile(re.escape(before) + NAME + re.escape(after))
            found.append(Wording(max(before, after, key=len), pattern, not after, part_of))
    return found


def find(block: Block, seen: set[str]) -> Iterator[Missing]:
    """Yield CUDA's missing files, but none whose name is in `seen`. Names are added to that."""
    for wording in _wordings():
        for match in wording.pattern.finditer(block.squashed) if wording.gate in block.squashed else ():
            start, end = match.span(1)
            # Squashing joined the next line to the name, and a wrap may have cut it: the longest known name counts.
            for stop in [end, *reversed(block.line_ends(start, end) if wording.is_open else [])]:
                name = block.squashed[start:stop].decode()
                if part := wording.part_of(name):
                    if name not in seen:
                        seen.add(name)
                        evidence = block.lines(match.start(), stop if wording.is_open else match.end())
                        yield _missing(block, part, block.offset + start, evidence[:LONGEST_LINE])
                    break


def _missing(block: Block, part: Part, position: int, evidence: str) -> Missing:
    if part.name != STUB:
        return Missing("toolkit-layout", position, evidence, part)
    is_triton = re.search(recipes.load("faults")["missing"]["triton"].encode(), block.squashed)
    return Missing("missing-dev-link", position, evidence, None if is_triton else part)


def with_command(finding: Finding, wanted: list[Part], cuda: str) -> Finding:
    """Return the finding with the command that adds these parts, to a toolkit of any profile or to none."""
    static = sorted({part.name for part in wanted if part.suffix == STATIC and "dev" in part.traits})
    names = sorted({ALL_STATIC if part.name in static else part.name for part in wanted})
    command = ["cudaenv", "add", *([cuda] if cuda else [])]
    if names == [STUB]:
        message = (
            "The linker does not find libcuda.so. A toolkit has a stub of the driver for linking: nvcc finds it, "
            "and other compilers need -L$CUDA_HOME/lib64/stubs."
        )
    else:
        message = f"The build does not find headers or libraries of {', '.join(sorted({p.name for p in wanted}))}."
        if any({"dev", "library"} & set(part.traits) and not part.suffix for part in wanted):
            command += ["--profile", "dev"]  # under which a library comes with its headers
        if static:
            message += f" All static libraries are over 1 GB; `--with {','.join(static)}` takes less."
        message += (
            " If the toolkit has them already, build under `cudaenv run`, with -I$CUDA_HOME/include and "
            "-L$CUDA_HOME/lib64 for compilers other than nvcc."
        )
    command += [word for name in names for word in ("--with", name)]
    return finding._replace(message=message, command=command)

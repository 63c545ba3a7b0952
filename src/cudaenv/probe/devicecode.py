"""Which GPUs a binary holds code for, read from the fat binaries that nvcc embeds."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cudaenv.model.versions import Version
from cudaenv.probe import elf

MAGIC = 0xBA55ED50
CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
ENTRY = struct.Struct("<H2xIQ10xHI8xQ")  # kind, header size, payload size, major version, architecture, flags
PTX, SASS = 1, 2
PTX_BEHIND_CUDA = 4  # PTX 7 came with CUDA 11, 8 with 12, and 9 with 13
ONE_CAPABILITY = 1 << 20  # the flag of targets such as sm_90a


class DeviceCode(NamedTuple):
    sass: frozenset[Version]
    exact: frozenset[Version]  # machine code that runs on that capability alone
    ptx: frozenset[Version]

    def runs_on(self, gpu: Version) -> bool:
        """Return whether there is machine code for `gpu`: code for X.y runs on X.z where z >= y."""
        return gpu in self.exact or any(arch[0] == gpu[0] and arch <= gpu for arch in self.sass)

    def compiles_on(self, gpu: Version) -> bool:
        """Return whether a new enough driver could compile the PTX for `gpu`."""
        return any(arch <= gpu for arch in self.ptx)

    def lacking(self, gpus: list[Version]) -> list[Version]:
        """Return the GPUs that it has neither machine code nor PTX for; none if it holds no device code at all."""
        return [gpu for gpu in gpus if any(self) and not (self.runs_on(gpu) or self.compiles_on(gpu))]


def _distinct_entries(path: str | Path) -> set[tuple[int, int, bool, int]]:
    with elf.opened(path) as file:
        names = file.get_section(file.get_shstrndx())
        return {
            entry
            for name, _, offset, size in elf.section_table(file)
            if names.get_string(name) == ".nv_fatbin"
            for entry in entries(file.stream.fileno(), offset, offset + size)
        }


def least_major(path: str | Path) -> int:
    """Return the CUDA major that compiled a binary's oldest PTX; 0 if it has none."""
    return min((version + PTX_BEHIND_CUDA for kind, _, _, version in _distinct_entries(path) if kind == PTX), default=0)


def read(path: str | Path) -> DeviceCode:
    found = _distinct_entries(path)

    def having(kind: int, exact: bool) -> frozenset[Version]:
        return frozenset(divmod(entry[1], 10) for entry in found if (entry[0], entry[2]) == (kind, exact))

    return DeviceCode(having(SASS, False), having(SASS, True), having(PTX, False))


def entries(descriptor: int, position: int, end: int) -> Iterator[tuple[int, int, bool, int]]:
    """Yield (kind, architecture, runs on one capability only, major version) for each entry. Only headers are read."""
    while position + CONTAINER.size <= end:
        magic, _, header_size, size = CONTAINER.unpack(os.pread(descriptor, CONTAINER.size, position))
        if magic != MAGIC or header_size < CONTAINER.size:
            position += 8  # padding between containers
            continue
        position += header_size
        stop = min(position + size, end)
        while position + ENTRY.size <= stop:
            kind, header_size, size, version, architecture, flags = ENTRY.unpack(
                os.pread(descriptor, ENTRY.size, position)
            )
            if header_size < ENTRY.size:
                break
            yield kind, architecture, bool(flags & ONE_CAPABILITY), version
            position += header_size + size
        position = stop

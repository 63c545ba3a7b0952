"""What an ELF file asks of the dynamic loader, and what it offers."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from cudaenv.inside.libraries import SHT_DYNAMIC, Binary
from cudaenv.model.platform import PLATFORM

SHN_UNDEF, STB_GLOBAL, STT_FUNC = 0, 1, 2
SHT_DYNSYM, SHT_VERDEF, SHT_VERNEED = 11, 0x6FFFFFFD, 0x6FFFFFFE
SECTION, TABLE = struct.Struct("<II16xQQ24x"), struct.Struct("<40xQ10xHH")
ELF_64 = b"\x7fELF\x02"
UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    StopIteration,
    OverflowError,
    MemoryError,
    struct.error,
)  # what Binary raises


class NotElf(Exception):
    """The file is unreadable, damaged, or not an ELF file for this platform."""


class Section(NamedTuple):
    name: int  # an offset into the table of names
    kind: int
    offset: int
    size: int


class Dynamic(NamedTuple):
    soname: str
    needed: tuple[str, ...]
    rpath: str
    runpath: str


class Versions(NamedTuple):
    needed: dict[str, set[str]]  # by soname
    defined: set[str]


class Symbols(NamedTuple):
    functions: set[str]  # exported
    defined: set[str]  # functions and data
    undefined: set[str]  # without the weak ones, which may stay so


@contextmanager
def opened(path: str | Path) -> Iterator[Any]:
    # Imported here, since most commands that import this module read no ELF file.
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.enums import ENUM_E_MACHINE

    try:
        with open(path, "rb") as file:
            elf = ELFFile(file)
            if ENUM_E_MACHINE.get(elf["e_machine"]) != PLATFORM.elf_machine or elf.elfclass != 64:
                raise NotElf(f"{path} is not built for {PLATFORM.title}")
            yield elf
    except (OSError, ELFError, ConstructError, ValueError, OverflowError, AssertionError, struct.error) as error:
        raise NotElf(f"{path} is not a readable shared library ({error})") from None


def is_cut_short(path: Path) -> bool:
    """Return whether an ELF file ends before its table of sections, which linkers put last."""
    with suppress(OSError), path.open("rb") as file:
        header = file.read(TABLE.size)
        if header.startswith(b"\x7fELF") and len(header) == TABLE.size:
            start, size, count = TABLE.unpack(header)
            return bool(start + size * count > path.stat().st_size)
        return b"\x7fELF".startswith(header[:4])
    return False


def dynamic(path: str | Path) -> Dynamic:
    """Use the start-up hook's reader, since pyelftools takes milliseconds to open each of hundreds of files."""
    with suppress(*UNREADABLE):
        binary = Binary(str(path))
        if (binary.kind, binary.machine) == (ELF_64, PLATFORM.elf_machine):
            return Dynamic(binary.soname, tuple(binary.needed), binary.rpath, binary.runpath)
    with opened(path) as elf:  # which says what is wrong
        if is_cut_short(Path(path)) or any(section.kind == SHT_DYNAMIC for section in section_table(elf)):
            raise NotElf(f"{path} is damaged")
    return Dynamic("", (), "", "")  # a static program


def versions(path: str | Path) -> Versions:
    found = Versions({}, set())
    with opened(path) as elf:
        for section in _sections(elf, SHT_VERNEED):
            for library, names in section.iter_versions():
                found.needed.setdefault(library.name, set()).update(name.name for name in names)
        for section in _sections(elf, SHT_VERDEF):
            found.defined.update(next(names).name for _, names in section.iter_versions())
    return found


def symbols(path: str | Path) -> Symbols:
    """Return the dynamic symbols. pyelftools takes seconds to parse torch's one by one, so the table is read whole."""
    found = Symbols(set(), set(), set())
    with opened(path) as elf:
        for section in _sections(elf, SHT_DYNSYM):
            strings = section.stringtable.data().decode("latin-1")
            for offset, info, index in struct.iter_unpack("<IBxH16x", section.data()):
                name = strings[offset : strings.index("\0", offset)]
                if index != SHN_UNDEF:
                    found.defined.add(name)
                    if info & 0xF == STT_FUNC:
                        found.functions.add(name)
                elif info >> 4 == STB_GLOBAL:
                    found.undefined.add(name)
    return found


def symbol_names(path: str | Path) -> set[str]:
    """Return the names that a file defines or uses. That takes a tenth of the time of `symbols`."""
    with opened(path) as elf:
        tables = (section.stringtable.data().decode("latin-1") for section in _sections(elf, SHT_DYNSYM))
        return {name for table in tables for name in table.split("\0")}


def section_table(elf: Any) -> list[Section]:
    """Read whole, like the symbols: pyelftools' own iteration parses the content of every hash table."""
    elf.stream.seek(elf["e_shoff"])
    return [Section(*fields) for fields in SECTION.iter_unpack(elf.stream.read(SECTION.size * elf["e_shnum"]))]


def _sections(elf: Any, kind: int) -> list[Any]:
    return [elf.get_section(index) for index, section in enumerate(section_table(elf)) if section.kind == kind]

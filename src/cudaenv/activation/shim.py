"""Shared libraries with no code, which only make the loader load others. Writing them needs no compiler."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from cudaenv.model.platform import PLATFORM

DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_SONAME, DT_RPATH = (
    0,
    1,
    4,
    5,
    6,
    10,
    11,
    14,
    15,
)
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
ET_DYN, READ_WRITE = 3, 6
HEADER, SEGMENT, TAG = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ"), struct.Struct("<qQ")
NULL_SYMBOL = bytes(24)
EMPTY_HASH_TABLE = struct.pack("<4I", 1, 1, 0, 0)


def library(needed: Sequence[str], soname: str = "", rpath: str = "") -> bytes:
    named = [*((DT_NEEDED, name) for name in needed), (DT_SONAME, soname), (DT_RPATH, rpath)]
    strings, tags = b"\0", []
    for tag, text in named:
        if text:
            tags.append((tag, len(strings)))
            strings += text.encode() + b"\0"
    tables = HEADER.size + 3 * SEGMENT.size
    symbols = tables + len(EMPTY_HASH_TABLE)
    names = symbols + len(NULL_SYMBOL)
    strings += bytes(-len(strings) % 8)
    tags += [(DT_HASH, tables), (DT_SYMTAB, symbols), (DT_SYMENT, len(NULL_SYMBOL))]
    tags += [(DT_STRTAB, names), (DT_STRSZ, len(strings)), (DT_NULL, 0)]
    dynamic = b"".join(TAG.pack(*tag) for tag in tags)
    start = names + len(strings)
    size = start + len(dynamic)
    machine = PLATFORM.elf_machine
    parts = [
        HEADER.pack(b"\x7fELF\2\1\1", ET_DYN, machine, 1, 0, HEADER.size, 0, 0, HEADER.size, SEGMENT.size, 3, 64, 0, 0),
        SEGMENT.pack(PT_LOAD, READ_WRITE, 0, 0, 0, size, size, 0x1000),
        SEGMENT.pack(PT_DYNAMIC, READ_WRITE, start, start, start, len(dynamic), len(dynamic), 8),
        SEGMENT.pack(PT_GNU_STACK, READ_WRITE, 0, 0, 0, 0, 0, 16),  # else glibc makes the stack executable, or refuses
    ]
    return b"".join([*parts, EMPTY_HASH_TABLE, NULL_SYMBOL, strings, dynamic])

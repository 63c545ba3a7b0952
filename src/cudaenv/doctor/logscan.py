"""Finding text in a log of any size, however it was prefixed, coloured, boxed or wrapped.

Each block is squashed: prefixes, colour codes, borders and all white space go, and letters become lower case.
A wrapped line is then whole again, and a plain substring search is enough.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import BinaryIO

BLOCK, OVERLAP, LONGEST_LINE = 1 << 20, 4096, 400
BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xfe\xff"
COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
PREFIX = re.compile(
    rb"\n(?:[ \t]*(?:"
    rb"[\w.-]+[ \t]+\|"  # docker compose
    rb"|\[(?:rank|default)?\d+\]:?|\[\d+,\d+\]<std\w+>:|\d{1,4}:(?= )"  # torchrun, mpirun, srun
    rb"|\([\w ]+ pid=\d+[^)\n]*\)|\#\d+ \d+\.\d+"  # Ray, docker build
    rb"|\[?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-]\d\d:?\d\d)?\]?|\[?\d\d:\d\d:\d\d[\d.,-]*\]?"
    rb"|[A-Z][a-z]{2} [ \d]\d [\d:]{8} \S+ \S+:"  # journald
    rb"))+"
)
RECORD = re.compile(rb'(?m)^\{".*\}(?=\r?$)')  # one line of a JSON log
BORDERS = "".join(map(chr, range(0x2500, 0x25A0))) + "|"
DROPPED = bytes([*range(10), *range(11, 33), ord("|"), *range(127, 256)])
LOWER = bytes(range(256)).lower()


def squash(text: str) -> bytes:
    return text.encode().translate(LOWER, DROPPED + b"\n")


def _record_text(match: re.Match[bytes]) -> bytes:
    """Return a JSON record's messages, without its time, level and other single words."""
    try:
        values = json.loads(match[0]).values()
    except (ValueError, RecursionError):
        return match[0]
    texts = (value.rstrip("\n") for value in values if isinstance(value, str) and re.search(r"\s", value))
    is_nested = any(isinstance(value, dict | list) for value in values)
    return match[0] if is_nested else "\n".join(texts).encode(errors="replace")


class Block:
    def __init__(self, raw: bytes, offset: int) -> None:
        self.offset = offset
        raw = RECORD.sub(_record_text, raw) if b'{"' in raw else raw
        # A carriage return ends a line too: progress bars use it. NULs are what is left of PowerShell's UTF-16.
        plain = (
            COLOUR.sub(b"", raw.replace(b"\0", b"").lstrip(BYTE_ORDER_MARKS))
            .replace(b"\r\n", b"\n")
            .replace(b"\r", b"\n")
        )
        self.text = PREFIX.sub(b"\n", b"\n" + plain)
        self._squashed_lines = self.text.translate(LOWER, DROPPED)
        self.squashed = self._squashed_lines.replace(b"\n", b"")

    @cached_property
    def _index(self) -> tuple[list[bytes], list[int]]:
        return self.text.split(b"\n"), list(accumulate(map(len, self._squashed_lines.split(b"\n"))))

    def position_of(self, index: int) -> int:
        """Return the position in the squashed log of this place in `text`."""
        return self.offset + len(self.text[:index].translate(None, DROPPED + b"\n"))

    def line_ends(self, start: int, end: int) -> list[int]:
        """Return where lines end inside this stretch of `squashed`."""
        ends = self._index[1]
        return ends[bisect_right(ends, start) : bisect_right(ends, end - 1)]

    def lines(self, start: int, end: int, around: int = 0) -> str:
        """Return the lines, joined and without borders, that hold this stretch of `squashed`."""
        lines, ends = self._index
        first, last = bisect_right(ends, start), bisect_right(ends, end - 1)
        skip = max(start - (ends[first - 1] if first else 0) - LONGEST_LINE // 4, 0)  # a line can be megabytes long
        chosen = lines[max(first - around, 0) : last + 1 + around]
        texts = (line[skip * (len(line) > 4 * LONGEST_LINE) :][: 4 * LONGEST_LINE] for line in chosen)
        return " ".join(filter(None, (text.decode(errors="replace").strip(BORDERS + " \t\ufeff") for text in texts)))


def blocks(stream: BinaryIO) -> Iterator[Block]:
    """Yield overlapping blocks, so that no match falls between two."""
    tail, offset = b"", 0
    while data := stream.read(BLOCK):
        yield Block(tail + data, offset)
        offset += BLOCK + OVERLAP
        tail = (tail + data)[-OVERLAP:]
        tail = tail[tail.find(b"\n") + 1 :]

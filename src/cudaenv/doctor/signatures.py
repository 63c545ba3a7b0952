"""One pass over a log, for the signatures in `recipes/faults.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from cudaenv.doctor import ending, logscan, missing_files
from cudaenv.doctor.ending import Ending
from cudaenv.doctor.logscan import Block, squash
from cudaenv.model import recipes
from cudaenv.model.parts import Part

TAIL = 1 << 16
GAP = 200
TRIES_PER_BLOCK = 100
# A word that many signatures hold. One search for it spares theirs in a block without it.
# Those that healthy logs print least come first.
GATES = b"""_status_ _error_ cudaerror bitsandbytes symbol cudnn cublas nccl nvcc nvidia triton driver failed
unable cannot compil module device memory support runtime cuda torch error found lib not nv gpu version""".split()


class Hit(NamedTuple):
    position: int
    evidence: str
    proof: bool
    beside: Sequence[str] = ()
    not_beside: Sequence[str] = ()
    part: Part | None = None  # the one that holds a missing header or library
    package: str = ""  # the one that alone prints this text
    fix: str = ""  # in place of the fault's

    def counts_among(self, faults: set[str]) -> bool:
        return (not self.beside or not faults.isdisjoint(self.beside)) and faults.isdisjoint(self.not_beside)


class Scanned(NamedTuple):
    hits: dict[str, list[Hit]]  # the first match of each signature, by fault id or noise message
    versions: dict[str, str]
    last: Ending | None
    last_of_other_kind: Ending | None
    tail: bytes  # the log's end, without prefixes and colours


class Sign:
    def __init__(self, entry: str | dict[str, Any]) -> None:
        self.rule: dict[str, Any] = {"text": entry} if isinstance(entry, str) else entry
        pieces = [squash(piece) for piece in self.rule["text"].split("*")]
        self.longest = max(pieces, key=len)
        self.gate = next((gate for gate in GATES if gate in self.longest), b"")
        self.pattern = re.compile((b".{0,%d}?" % GAP).join(map(re.escape, pieces)))

    def places(self, block: Block) -> Iterator[tuple[int, int]]:
        start = block.squashed.find(self.longest)
        matches = self.pattern.finditer(block.squashed, max(start - 3 * GAP, 0)) if start >= 0 else iter(())
        return (match.span() for match in islice(matches, TRIES_PER_BLOCK))

    def first(self, block: Block) -> tuple[int, str] | None:
        for start, end in self.places(block):
            shown = block.lines(start, end)
            # Patterns see the lines as printed, and also the squashed text, where a wrap cannot get in their way.
            forms = (shown, block.squashed[max(start - 80, 0) : end + 8].decode())
            if "line" in self.rule and not any(re.search(self.rule["line"], form, re.IGNORECASE) for form in forms):
                continue
            wider = (shown, block.squashed[max(start - 50, 0) : end + 60].decode())
            if not any(
                re.search(self.rule.get("unless", "$^").replace(" ", " ?"), form, re.IGNORECASE) for form in wider
            ):
                return block.offset + start, shown[: logscan.LONGEST_LINE]
        return None

    def value(self, block: Block) -> str:
        for shown in (block.lines(start, end) for start, end in self.places(block)):
            match = re.search(self.rule["pattern"], shown, re.IGNORECASE)
            if match and not re.search(self.rule.get("unless", "$^"), shown):
                return match[1]
        return ""


def scan(stream: BinaryIO) -> Scanned:
    data = recipes.load("faults")
    waiting = [
        (entry.get("id", entry["message"]), Sign(sign), kind == "signs")
        for entry in (*data["fault"], *data["noise"])
        for kind in ("signs", "hints")
        for sign in entry.get(kind, [])
    ]
    readers = list(map(Sign, data["version"]))
    hits: dict[str, list[Hit]] = {}
    versions: dict[str, str] = {}
    seen: set[str] = set()
    last, other, tail = None, None, b""
    for block in logscan.blocks(stream):
        tail = (tail + block.text)[-TAIL:] if len(block.text) < TAIL else block.text[-TAIL:]
        last = ending.last_in(block) or last
        other = ending.last_in(block, is_of_other_kind=True) or other
        passable = {b"", *(gate for gate in GATES if gate in block.squashed)}
        for item in list(waiting):
            key, sign, proof = item
            if sign.gate in passable and (found := sign.first(block)):
                conditions = sign.rule.get("beside", ()), sign.rule.get("not_beside", ())
                hit = Hit(
                    *found, proof, *conditions, package=sign.rule.get("package", ""), fix=sign.rule.get("fix", "")
                )
                hits.setdefault(key, []).append(hit)
                waiting.remove(item)
        for missing in missing_files.find(block, seen):
            hits.setdefault(missing.fault, []).append(Hit(missing.position, missing.evidence, True, part=missing.part))
        for reader in readers:
            if reader.rule["name"] not in versions and reader.gate in passable and (value := reader.value(block)):
                versions[reader.rule["name"]] = value
    return Scanned(hits, versions, last, other, tail)


def is_noise(line: str) -> bool:
    block = Block(line.encode(), 0)
    return any(Sign(sign).first(block) for entry in recipes.load("faults")["noise"] for sign in entry["signs"])

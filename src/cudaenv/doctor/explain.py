"""From a log to its root cause, by the signatures in `recipes/faults.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from cudaenv.doctor import logscan, missing_files
from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.doctor.logscan import Block, squash
from cudaenv.model import libraries, recipes
from cudaenv.model.parts import Part
from cudaenv.model.versions import dotted, parse_cuda

GAP = 200
TRIES_PER_BLOCK = 100
# A word that many signatures hold. One search for it spares theirs in a block without it.
GATES = (b"cuda", b"torch", b"bitsandbytes", b"symbol", b"error", b"found", b"lib", b"not", b"nv", b"gpu", b"version")
UNKNOWN = (
    "No known CUDA fault is in this log. More of it, from the start of the run, may show one; "
    "`cudaenv doctor` checks the env itself."
)


class Hit(NamedTuple):
    position: int
    evidence: str
    proof: bool
    beside: list[str]
    part: Part | None = None  # the one that holds a missing header or library


class Explanation(NamedTuple):
    findings: list[Finding]
    versions: dict[str, str]
    unsettled: str  # what would settle the cause, if the log does not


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


def _scan(stream: BinaryIO) -> tuple[dict[str, list[Hit]], dict[str, str]]:
    """Return the first match of each signature, by fault id or noise message, and the versions."""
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
    for block in logscan.blocks(stream):
        passable = {b"", *(gate for gate in GATES if gate in block.squashed)}
        for item in list(waiting):
            key, sign, proof = item
            if sign.gate in passable and (found := sign.first(block)):
                hits.setdefault(key, []).append(Hit(*found, proof, sign.rule.get("beside", [])))
                waiting.remove(item)
        for missing in missing_files.find(block, seen):
            hits.setdefault(missing.fault, []).append(Hit(missing.position, missing.evidence, True, [], missing.part))
        for reader in readers:
            if reader.rule["name"] not in versions and reader.gate in passable and (value := reader.value(block)):
                versions[reader.rule["name"]] = value
    return hits, versions


def _torch_cuda(versions: dict[str, str]) -> str:
    tag = re.search(r"\+(cu1\d\d)$", versions.get("torch", ""))
    text = tag[1] if tag else versions.get("torch's CUDA")
    return dotted(parse_cuda(text)) if text else ""


def _sort_by_major(hits: dict[str, list[Hit]], cuda: str) -> None:
    """Use torch's CUDA, where the log gives it, to tell apart two faults that print the same words."""
    pair = ("runtime-lib-missing", "wrong-cuda-major")
    unsorted = [(key, hit) for key in pair for hit in hits.get(key, [])] if cuda else []
    for key, hit in unsorted:
        named = re.search(r"lib[\w-]+\.so[.\d]+(?=: ?cannot)", hit.evidence)
        if named and (library := libraries.known().get(named[0])):
            hits[key].remove(hit)
            hits.setdefault(pair[parse_cuda(cuda)[0] not in library.majors], []).append(hit)


def explain(stream: BinaryIO) -> Explanation:
    data = recipes.load("faults")
    hits, versions = _scan(stream)
    if cuda := _torch_cuda(versions):
        versions["torch's CUDA"] = cuda
    _sort_by_major(hits, cuda)
    hits = {key: [hit for hit in found if not hit.beside or hits.keys() & hit.beside] for key, found in hits.items()}
    faults = {fault["id"]: fault for fault in data["fault"] if hits.get(fault["id"])}
    proven = [key for key in faults if any(hit.proof for hit in hits[key])]

    def cause_of(key: str) -> str | None:
        """Return a proven fault that explains `key`. Of two that explain each other, the one listed first does."""
        causes = (other for other in proven if key in faults[other].get("explains", []))
        mutual = faults[key].get("explains", []) if key in proven else []
        return next((other for other in causes if other not in mutual or proven.index(other) < proven.index(key)), None)

    def evidence(key: str) -> list[str]:
        return list(dict.fromkeys(hit.evidence for hit in sorted(hits[key], key=lambda hit: hit.position)))[:3]

    def position(key: str) -> tuple[bool, int]:
        return key not in proven, min(hit.position for hit in hits[key] if hit.proof == (key in proven))

    roots = sorted((key for key in faults if not cause_of(key)), key=position)
    findings = []
    for key in roots:
        fault, certain = faults[key], key in proven
        message = fault["message"] if certain else f"Possibly: {fault['message']}"
        fix = fault["fix"].replace("{cuda}", cuda).strip()
        finding = Finding(key, ERROR if certain or key == roots[0] else WARNING, message, evidence(key), fix)
        wanted = [hit.part for hit in hits[key] if hit.part]
        findings.append(missing_files.with_command(finding, wanted, cuda) if len(wanted) == len(hits[key]) else finding)
    for key in sorted(faults.keys() - roots, key=position):
        cause = str(cause_of(key))
        if lines := [line for line in evidence(key) if line not in evidence(cause)]:
            findings.append(Finding(key, WARNING, f"This follows from {cause}.", lines))
    for noise in (entry["message"] for entry in data["noise"] if hits.get(entry["message"])):
        findings.append(Finding("noise", HARMLESS, noise, evidence(noise)))
    unsettled = UNKNOWN if not roots else "" if roots[0] in proven else faults[roots[0]]["settle"]
    return Explanation(findings, versions, unsettled)

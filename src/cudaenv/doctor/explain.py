"""From a log to its root cause, by the signatures in `recipes/faults.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from cudaenv.doctor import ending, logscan, missing_files
from cudaenv.doctor.ending import Ending
from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.doctor.logscan import Block, squash
from cudaenv.model import libraries, recipes
from cudaenv.model.parts import Part
from cudaenv.model.versions import dotted, parse_cuda

GAP = 200
TRIES_PER_BLOCK = 100
# A word that many signatures hold. One search for it spares theirs in a block without it.
# Those that healthy logs print least come first.
GATES = b"""_status_ _error_ cudaerror bitsandbytes symbol cudnn cublas nccl nvcc nvidia triton driver failed
unable cannot compil module device memory support runtime cuda torch error found lib not nv gpu version""".split()
OF_MISSING_LIBRARIES = ("runtime-lib-missing", "wrong-cuda-major", "missing-dev-link")
OTHER_ENDING = "No known CUDA fault is the cause. The run ended with an error of another kind: "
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
    package: str = ""  # the one that alone prints this text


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


def _scan(stream: BinaryIO) -> tuple[dict[str, list[Hit]], dict[str, str], Ending | None]:
    """Return the first match of each signature, by fault id or noise message; the versions; and the last error."""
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
    last = None
    for block in logscan.blocks(stream):
        last = ending.last_in(block) or last
        passable = {b"", *(gate for gate in GATES if gate in block.squashed)}
        for item in list(waiting):
            key, sign, proof = item
            if sign.gate in passable and (found := sign.first(block)):
                hit = Hit(*found, proof, sign.rule.get("beside", []), package=sign.rule.get("package", ""))
                hits.setdefault(key, []).append(hit)
                waiting.remove(item)
        for missing in missing_files.find(block, seen):
            hits.setdefault(missing.fault, []).append(Hit(missing.position, missing.evidence, True, [], missing.part))
        for reader in readers:
            if reader.rule["name"] not in versions and reader.gate in passable and (value := reader.value(block)):
                versions[reader.rule["name"]] = value
    return hits, versions, last


def _torch_cuda(versions: dict[str, str]) -> str:
    tag = re.search(r"\+(cu1\d\d)$", versions.get("torch", ""))
    text = tag[1] if tag else versions.get("torch's CUDA")
    return dotted(parse_cuda(text)) if text else ""


def command_to_supply(sonames: Sequence[str]) -> list[str]:
    return ["cudaenv", "add", "--profile", "needed", "--with", ",".join(sonames)]


def _missing_sonames(hits: list[Hit]) -> list[str]:
    pattern = r"lib[\w-]+\.so[.\d]*\d(?=: ?cannot| is not found|\}|, lib)"
    named = (libraries.soname_behind(name) for hit in hits for name in re.findall(pattern, hit.evidence))
    return sorted({name for name in named if name in libraries.known()})


def _package(hits: list[Hit]) -> str:
    """Return the package that the lines come from, as it is imported. That is no name to install."""
    paths = (re.search(r"-packages/(\w+)[^\s:]*\.so[.\d]*: undefined", hit.evidence) for hit in hits)
    names = [*(hit.package for hit in hits), *(path[1] for path in paths if path)]
    return next((name for name in names if name not in ("", "torch", "nvidia")), "")


def _finding(fault: dict[str, Any], hits: list[Hit], severity: str, evidence: list[str], cuda: str) -> Finding:
    message = fault["message"] if any(hit.proof for hit in hits) else f"Possibly: {fault['message']}"
    if package := _package(hits):
        message += f" The package is {package}."
    fix = fault["fix"].replace("{cuda}", cuda).strip()
    finding = Finding(fault["id"], severity, message, evidence, fix)
    if fault["id"] == "runtime-lib-missing" and (sonames := _missing_sonames(hits)):
        return finding._replace(command=command_to_supply(sonames))
    if all(hit.part for hit in hits):
        return missing_files.with_command(finding, [hit.part for hit in hits if hit.part], cuda)
    return finding._replace(command=fix.split()) if re.fullmatch(r"cudaenv [\w .-]+", fix) else finding


def _sort_by_major(hits: dict[str, list[Hit]], cuda: str) -> None:
    """Use torch's CUDA, where the log gives it, to tell apart two faults that print the same words."""
    pair = OF_MISSING_LIBRARIES[:2]
    unsorted = [(key, hit) for key in pair for hit in hits.get(key, [])] if cuda else []
    for key, hit in unsorted:
        for library in map(libraries.known().__getitem__, _missing_sonames([hit])[:1]):
            hits[key].remove(hit)
            hits.setdefault(pair[parse_cuda(cuda)[0] not in library.majors], []).append(hit)


def explain(stream: BinaryIO) -> Explanation:
    data = recipes.load("faults")
    hits, versions, last = _scan(stream)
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

    def was_survived(key: str) -> bool:
        related = (hit for other in faults if key in (other, cause_of(other)) for hit in hits[other])
        return last is not None and all(last.came_after(hit.position, hit.evidence) for hit in related)

    survived = list(filter(was_survived, roots))
    roots = [key for key in roots if key not in survived]
    findings = [
        _finding(faults[key], hits[key], ERROR if key in proven or key == roots[0] else WARNING, evidence(key), cuda)
        for key in roots
    ]
    for finding in (_finding(faults[key], hits[key], WARNING, evidence(key), cuda) for key in survived):
        findings.append(finding._replace(message=f"The run went on after this. {finding.message}"))
    for key in sorted(faults.keys() - {*roots, *survived}, key=position):
        cause = str(cause_of(key))
        if lines := [line for line in evidence(key) if line not in evidence(cause)]:
            findings.append(Finding(key, WARNING, f"This follows from {cause}.", lines))
    for noise in (entry["message"] for entry in data["noise"] if hits.get(entry["message"])):
        findings.append(Finding("noise", HARMLESS, noise, evidence(noise)))
    unsettled = UNKNOWN if not roots else "" if roots[0] in proven else faults[roots[0]]["settle"]
    if last and not roots:
        unknown = "No known CUDA fault ended this run. Its last error is: "
        unsettled = (unknown if ending.MAY_BE_CUDAS.search(last.line) else OTHER_ENDING) + last.line
    return Explanation(findings, versions, unsettled)

"""From a log to its root cause, by the signatures in `recipes/faults.toml`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from cudaenv.doctor import missing_files, signatures, wordings
from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.doctor.signatures import Hit
from cudaenv.model import libraries, recipes
from cudaenv.model.versions import dotted, parse_cuda

OF_MISSING_LIBRARIES = ("runtime-lib-missing", "wrong-cuda-major", "missing-dev-link")
AN_EXCEPTION = "exception"  # as `not_beside` names it
AFTERMATH, OTHER_RANKS = "ext-build-failed", "nccl-failed"
OTHER_ENDING = "No known CUDA fault is the cause. The run ended with an error that does not look like CUDA's: "
BEFORE_CUDA_11 = (
    "That file is of a CUDA that cudaenv does not install, such as 10. Use a build of the program for 11 or later."
)
WATCH_IT = "Run the program again with `cudaenv doctor --fix --` in front, which sees which version it can use."
UNKNOWN = (
    "No known CUDA fault is in this log. More of it, from the start of the run, may show one; "
    "`cudaenv doctor` checks the env itself."
)


class Explanation(NamedTuple):
    findings: list[Finding]
    versions: dict[str, str]
    unsettled: str  # what would settle the cause, if the log does not
    ended_otherwise: bool  # with an error that has nothing to do with CUDA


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
    fix = next((hit.fix for hit in hits if hit.fix), fault["fix"]).replace("{cuda}", cuda).strip()
    finding = Finding(fault["id"], severity, message, evidence, fix)
    if fault["id"] == "runtime-lib-missing" and (sonames := _missing_sonames(hits)):
        return finding._replace(command=command_to_supply(sonames))
    if fault["id"] == "runtime-lib-missing" and (named := re.search(r"\blib\w+\.so([.\d]*)", " ".join(evidence))):
        is_ancient = named[1].rstrip(".") and libraries.soname_behind(named[0].rstrip(".")) not in libraries.known()
        return finding._replace(advice=BEFORE_CUDA_11 if is_ancient else WATCH_IT)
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
    hits, versions, last, of_other_kind, tail = signatures.scan(stream)
    if cuda := _torch_cuda(versions):
        versions["torch's CUDA"] = cuda
    _sort_by_major(hits, cuda)
    seen = {*hits, *([AN_EXCEPTION] if last else [])}
    hits = {key: [hit for hit in found if hit.counts_among(seen)] for key, found in hits.items()}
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

    ended_well = last is None and wordings.ends_well(tail)

    def was_survived(key: str) -> bool:
        related = (hit for other in faults if key in (other, cause_of(other)) for hit in hits[other])
        if last is None:
            return ended_well and not any(tail.rstrip().endswith(hit.evidence.encode()) for hit in related)
        return all(last.came_after(hit.position, hit.evidence) for hit in related)

    survived = list(filter(was_survived, roots))
    roots = [key for key in roots if key not in survived]
    # When one rank dies, the others then fail to reach it.
    if roots == [OTHER_RANKS] and of_other_kind and of_other_kind.position < position(OTHER_RANKS)[1]:
        del faults[roots.pop()]
        last, tail = of_other_kind, b""
    ended_otherwise = not roots and last is not None and not last.may_be_cudas
    if roots in ([], [AFTERMATH]) and (guess := wordings.guess(tail, last)) and guess.fault not in faults:
        fault = next(fault for fault in data["fault"] if fault["id"] == guess.fault)
        if not roots or AFTERMATH in fault.get("explains", []):
            faults[guess.fault], hits[guess.fault] = fault, [Hit(0, guess.line, False)]
            roots, ended_otherwise = [guess.fault, *roots], False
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
    if ended_well and survived and not roots:
        unsettled = "No known CUDA fault ended this run: its last line reports success or progress."
    if last and not roots:
        unknown = "No known CUDA fault ended this run. Its last error is: "
        unsettled = (OTHER_ENDING if ended_otherwise else unknown) + last.line
    return Explanation(findings, versions, unsettled, ended_otherwise)

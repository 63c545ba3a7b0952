"""Showing what `add`, `optimizer` and `sync` did, or would do."""

from __future__ import annotations

import os
import shlex
from typing import TYPE_CHECKING

from cudaenv.activation import variables
from cudaenv.cli.output import Output, columns
from cudaenv.errors import CudaenvError
from cudaenv.system.files import human_size

if TYPE_CHECKING:
    from cudaenv.manage.install import Outcome


def short(path: str) -> str:
    """Return `path`, relative if it lies under the working folder."""
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


def listed(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def plan_lines(actions: list[str], removals: list[str], dry_run: bool) -> list[str]:
    """Return the whole plan for a dry run, and for a real one what it removed or replaced."""
    if dry_run:
        return ["The plan:", *listed(actions)] if actions else []
    return ["Removed or replaced (`cudaenv undo` takes it back):", *listed(removals)] if removals else []


def when_repeated(outcome: Outcome) -> Outcome:
    """Return the outcome that the same command has if nothing changes meanwhile."""
    optimizer = outcome["optimizer"]
    status = "ready" if optimizer["status"] == "repaired" else optimizer["status"]
    return outcome | {
        "changed": False,
        "packages": [],
        "download_bytes": 0,
        "disk_bytes": 0,
        "checks": [],
        "actions": [],
        "removals": [],
        "optimizer": optimizer | {"steps": [], "status": status},
    }


def toolkit_lines(outcome: Outcome) -> list[str]:
    source = f" from {outcome['source']}" if outcome["source"] else "" if outcome["packages"] else ", links only"
    name, where = f"CUDA {outcome['version']} ({outcome['profile']}{source})", short(outcome["prefix"])
    sizes = f"{len(outcome['packages'])} packages, {human_size(outcome['download_bytes'])}"
    if outcome["dry_run"] and outcome["packages"]:
        rows: list[tuple[str, ...]] = [("  package", "version", "size", "channel")]
        for package in sorted(outcome["packages"], key=lambda package: package["name"]):
            rows.append((f"  {package['name']}", package["version"], human_size(package["size"]), package["channel"]))
        totals = f"{sizes} to download, about {human_size(outcome['disk_bytes'])} of disk needed"
        return [f"Would install {name} in {where}", *columns(rows), totals]
    if outcome["dry_run"] and outcome["changed"]:
        return [f"Would make {name} ready in {where}"]
    if outcome["packages"]:
        return [f"Installed {name} in {where}: {sizes} downloaded"]
    if outcome["nvcc_problem"]:
        return [f"{name} is in {where}"]
    return [f"{name} is {'ready' if outcome['changed'] else 'already'} in {where}"]


def _optimizer(outcome: Outcome) -> list[str]:
    result = outcome["optimizer"]
    if result["status"] in ("skipped", "failed"):
        return [f"bitsandbytes: skipped, as {note}" for note in result["notes"]]
    verb = "would load" if outcome["dry_run"] else "loads"
    head = f"bitsandbytes {result['release']}" + (f" {verb} {result['binary']}" if result["binary"] else "")
    steps = [f"done: {step}" for step in result["steps"] if not outcome["dry_run"] and step not in outcome["removals"]]
    return [head, *listed(steps + result["notes"])]


def lines(outcome: Outcome) -> list[str]:
    if outcome["optimizer"]["error"] and not outcome["actions"]:
        return ["Nothing was changed"]
    found = [*toolkit_lines(outcome), *_optimizer(outcome), *(f"Checked: {check}" for check in outcome["checks"])]
    found += plan_lines(outcome["actions"], outcome["removals"], outcome["dry_run"])
    if outcome["changed"] and not outcome["dry_run"] and not outcome["nvcc_problem"]:
        is_env = any(os.path.exists(f"{outcome['prefix']}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
        script = shlex.quote(f"{short(outcome['prefix'])}/etc/cudaenv/activate.sh")
        how = f"{'activate the env again' if is_env else f'source {script}'}, or `cudaenv run -- CMD`"
        has_python = os.path.exists(f"{outcome['prefix']}/opt/cudaenv/startup.py")
        # A Python that is started from an activated shell keeps that shell's toolkit.
        is_activated = os.environ.get(variables.PREFIX) == outcome["prefix"]
        found.append(
            f"The env's Python has it from its next start. For other programs: {how}"
            if has_python and not is_activated
            else f"To use it: {how}"
        )
    return found


def error_of(outcome: Outcome) -> dict[str, str] | None:
    """Return what went wrong though the toolkit is in place."""
    if problem := outcome["nvcc_problem"]:
        hint = "mend that cause and run this again; if you compile nothing, `cudaenv add --profile runtime` is enough"
        return CudaenvError("nvcc-fails", "nvcc cannot compile a small program", hint, problem).as_dict()
    return outcome["optimizer"]["error"]


def show(outcome: Outcome, output: Output, worse: CudaenvError | None = None) -> int:
    error = worse.as_dict() if worse else error_of(outcome)
    output.answer({**outcome, "error": error} if error else outcome, *lines(outcome))
    if error:
        output.complain(CudaenvError(**error))
    return 1 if error else 0

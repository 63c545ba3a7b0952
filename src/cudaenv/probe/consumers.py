"""Asking the real consumers of CUDA, in a child of the env's Python."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cudaenv.probe.machine import Machine
from cudaenv.probe.python import Env
from cudaenv.system import process

STAND_IN_GPU = (8, 6)


class Report(NamedTuple):
    facts: dict[str, Any]
    problem: str  # empty if the child ran to its end


def ask(env: Env, environ: Mapping[str, str], **request: object) -> Report:
    # Some packages write files where they are imported.
    with tempfile.TemporaryDirectory(prefix="cudaenv-", ignore_cleanup_errors=True) as empty:
        folder = Path(empty) if request.get("others") else None
        result = process.run_inside(env.python, "consumers", json.dumps(request), env=environ, cwd=folder)
    facts = dict(map(json.loads, re.findall(r"^cudaenv-fact (.*)$", result.stdout, re.MULTILINE)))
    if not result.returncode:
        return Report(facts, "")
    result.stdout = re.sub(r"(?m)^cudaenv-fact .*$", "", result.stdout)
    # A loader's complaint usually comes long before the exception that it leads to.
    loader = re.search(
        r".*(cannot open shared object|undefined symbol|version `\S+' not found).*", result.stdout + result.stderr
    )
    return Report(facts, loader[0].strip() if loader else process.output_tail(result))


def optimizer_request(env: Env, machine: Machine) -> dict[str, object]:
    """Return the arguments with which `ask` checks bitsandbytes."""
    gpus = [gpu.capability for gpu in machine.gpus] or [STAND_IN_GPU]
    return {"optimizer": str(env.packages.get("bitsandbytes", "")), "gpus": gpus, "described": machine.described}

"""The part of a plan that installs what a build made."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from cudaenv.actions.files import PlaceFile
from cudaenv.errors import CudaenvError
from cudaenv.inside import placement
from cudaenv.journal.plan import Action
from cudaenv.optimizer.package import NAME
from cudaenv.probe.python import why_no_cuda_torch
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import files


class ResultsPlan(NamedTuple):
    actions: list[Action]
    wheels: list[str]  # file names
    libraries: list[str]  # paths in the prefix
    is_optimizer: bool  # the build made bitsandbytes, or its binary
    optimizer_binary: Path | None


def plan(snapshot: Snapshot, results: list[Path], source_name: str) -> ResultsPlan:
    prefix = snapshot.prefix
    binaries = [path for path in results if path.name.startswith("libbitsandbytes_cuda")]
    built_wheels = [path for path in results if path.suffix == ".whl"]
    if (built_wheels and snapshot.env is None) or (binaries and why_no_cuda_torch(snapshot.env)):
        message = f"the build made {results[0].name}, but {why_no_cuda_torch(snapshot.env)}"
        raise CudaenvError("no-python", message, "name the env that it is for with --prefix")
    actions: list[Action] = []
    names, libraries = [], []
    for path in built_wheels:
        from packaging.utils import parse_wheel_filename

        from cudaenv.planning import wheels

        name, version, _, _ = parse_wheel_filename(path.name)
        names.append(name)
        checksum = files.checksum_of(path)
        if not wheels.our_copy(snapshot, name) or snapshot.state["wheels"][name]["built_from"] != checksum:
            arguments = ["--no-deps", "--no-index", str(path)]
            actions += wheels.installation(snapshot, name, str(version), arguments=arguments, built_from=checksum)
    for path in (path for path in results if path not in (*binaries, *built_wheels)):
        target = prefix.root / "built" / source_name / path.name
        libraries.append(str(target))
        if not placement.same(str(target), str(path)) or prefix.relative(target) not in snapshot.state["files"]:
            actions.append(PlaceFile(prefix.relative(target), path, replaces=target.exists()))
    if NAME in names and actions and snapshot.state["repair"]:
        from cudaenv.actions.binaries import RemoveBinaries

        actions.insert(0, RemoveBinaries(snapshot.state["repair"]))
    is_optimizer = bool(binaries) or NAME in names
    return ResultsPlan(
        actions, [path.name for path in built_wheels], libraries, is_optimizer, next(iter(binaries), None)
    )

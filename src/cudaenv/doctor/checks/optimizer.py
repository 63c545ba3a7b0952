"""Which binary bitsandbytes would load, and whether it serves."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from cudaenv.doctor.checks.libraries import unmet
from cudaenv.doctor.finding import ERROR, WARNING, Finding, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.errors import CudaenvError
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, dotted
from cudaenv.optimizer import accept, choice, package, rules, search
from cudaenv.optimizer.package import Copy
from cudaenv.probe.project_root import trainer_in
from cudaenv.probe.python import Env

UNDECLARED = ("scipy", "setuptools")


def check(inspection: Inspection) -> Iterator[Finding]:
    env = inspection.env
    if env is None or not env.cuda or inspection.torch_cannot_run:
        return  # `cudaenv torch` sees to bitsandbytes too
    try:
        if copy := package.find(env):
            yield from _launcher(inspection, copy)
            yield from _installed(inspection, env, copy)
    except CudaenvError as error:
        yield Finding(error.code, ERROR, f"{error.message}.", [error.cause] if error.cause else [], error.hint)


def present(inspection: Inspection, copy: Copy) -> dict[str, Path]:
    """Return the binaries as they will be at import, when the start-up hook has put back any that a reinstall
    removed.
    """
    return {
        **package.binaries(copy.folder),
        **package.placed_binaries(inspection.prefix, copy, inspection.state["repair"]),
    }


def wanted(inspection: Inspection, copy: Copy, cuda: Version) -> list[str]:
    known, gpus = rules.of(copy.release), [gpu.capability for gpu in inspection.machine.gpus]
    names = rules.default_names(known, cuda, gpus)[: None if gpus else 1]
    return [
        rules.overridden(known, name, inspection.environ) or rules.opened(known, name, present(inspection, copy))
        for name in names
    ]


def _installed(inspection: Inspection, env: Env, copy: Copy) -> Iterator[Finding]:
    gpus, known, title = inspection.machine.capabilities, rules.of(copy.release), f"bitsandbytes {copy.release}"
    choice.check_importable(copy.release, env, gpus, f"{title} cannot be imported here")
    if lacking := [name for name in rules.missing_imports(copy.release, env) if name in UNDECLARED]:
        yield fixable(
            "bnb-imports", ERROR, f"{title} imports {lacking[0]}, which is not installed.", [], optimizer=True
        )
    files = present(inspection, copy)
    runtimes: dict[Version, list[str]] = {env.cuda: []}
    is_shown_runtime = (
        inspection.view and (inspection.view / "preload/lib/libcudart.so").exists() and inspection.has_startup_hook
    )
    if known.runtimes:
        if inspection.loaded.find(PLATFORM.driver_library, None) and not inspection.loaded.find("libcuda.so", None):
            message = f"{title} would load its CPU library: it looks for the driver as libcuda.so."
            yield fixable("bnb-cpu-fallback", ERROR, message, ["only libcuda.so.1 exists"], optimizer=True)
        if not is_shown_runtime:
            found = search.runtimes(known, inspection.environ, inspection.root)
            runtimes = {search.version(path, env.cuda): [f"it takes its CUDA version from {path}"] for path in found}
        if not runtimes and files:
            message = f"{title} would load its CPU library: it finds no {known.runtimes[0]}."
            where = "searched: $CONDA_PREFIX/lib, LD_LIBRARY_PATH, other variables, /usr/local/cuda/lib64"
            yield fixable("bnb-cpu-fallback", ERROR, message, [where], optimizer=True)
    for cuda, evidence in (runtimes or ({} if files else {env.cuda: []})).items():
        for name in wanted(inspection, copy, cuda):
            yield from _binary(inspection, env, copy, name, files.get(name), cuda, evidence)


def _binary(
    inspection: Inspection, env: Env, copy: Copy, name: str, path: Path | None, cuda: Version, evidence: list[str]
) -> Iterator[Finding]:
    known, gpus = rules.of(copy.release), inspection.machine.capabilities
    override = inspection.environ.get(known.variable)
    # A binary of another major than torch's works as long as that major's libraries are found.
    fault = accept.fault(path, known, rules.cuda_of(name) or cuda, gpus) if path else None
    before = len(inspection.loaded.missing)
    loads = (
        list(unmet(inspection, inspection.loaded.missing[before:], "bitsandbytes"))
        if path and not fault and inspection.loaded.dlopen(path)
        else []
    )
    if path and not fault and not loads:
        return
    if override and name not in rules.default_names(known, cuda, gpus):
        message = f"{known.variable} makes bitsandbytes ask for {name}, which " + (
            "cannot serve." if path else "does not exist."
        )
        yield Finding("bnb-override", ERROR, message, [f"{known.variable}={override}"], f"unset {known.variable}")
    elif loads:
        yield from (fixable(found.id, ERROR, found.message, found.evidence, optimizer=True) for found in loads)
    elif fault:
        mixed = fault.id == "no-kernel-image" and any(
            not accept.fault(path, known, cuda, [gpu]) for gpu in gpus if path
        )
        message = f"bitsandbytes {copy.release} would load {name}, which {fault.text}."
        yield _unusable(inspection, env, copy, "mixed-gpus" if mixed else fault.id, message, evidence)
    else:
        held = sorted({dotted(version) for other in present(inspection, copy) if (version := rules.cuda_of(other))})
        evidence = [
            *(evidence or [f"torch uses CUDA {dotted(cuda)}"]),
            f"{inspection.short(copy.folder)} has binaries for {', '.join(held) or 'no CUDA'}",
        ]
        code, what = ("bnb-no-binary", "") if copy.info and held else ("bnb-source-shadow", ", an unbuilt copy,")
        yield _unusable(inspection, env, copy, code, f"bitsandbytes {copy.release}{what} has no {name}.", evidence)


def _unusable(inspection: Inspection, env: Env, copy: Copy, code: str, message: str, evidence: list[str]) -> Finding:
    """Return the finding for a missing or unfit binary. `--fix` repairs it if the release has another that works."""
    gpus = inspection.machine.capabilities
    if rules.serves(copy.release, env.cuda, gpus):
        return fixable(code, ERROR, message, evidence, optimizer=True)
    return Finding(code, ERROR, message, evidence, choice.impossible(env, gpus, "").hint)


def _launcher(inspection: Inspection, copy: Copy) -> Iterator[Finding]:
    pin, repair = None, inspection.state["repair"]
    if trainer_in(inspection.snapshot.folder)["name"]:
        from cudaenv.project import pins

        pin = pins.optimizer_pin(pins.read(inspection.snapshot))
    if pin and copy.release not in SpecifierSet(pin, prereleases=True):
        message = f"The launcher pins bitsandbytes{pin}, and may reinstall that over {copy.release}."
        yield Finding(
            "launcher-reverts", WARNING, message, [], f"change the project's pin to bitsandbytes=={copy.release}"
        )
    elif repair and not package.is_repaired(inspection.prefix, copy, repair):
        message = f"bitsandbytes {repair['release']} was repaired, and has been replaced since."
        evidence = [f"{os.path.basename(copy.folder)} is now {copy.release}"]
        yield Finding("launcher-reverts", WARNING, message, evidence, command=("cudaenv", "optimizer"))

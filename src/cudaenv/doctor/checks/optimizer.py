"""Which binary bitsandbytes would load, and whether it serves."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from cudaenv.doctor.checks.libraries import unmet
from cudaenv.doctor.finding import ERROR, FIX, WARNING, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.errors import CudaenvError
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, dotted
from cudaenv.optimizer import accept, distributions, package, place, plan, rules, search
from cudaenv.optimizer.package import Copy
from cudaenv.probe.python import Env
from cudaenv.project import trainers

UNDECLARED = ("scipy", "setuptools")


def check(scene: Scene) -> Iterator[Finding]:
    env = scene.env
    if env is None or not env.cuda:
        return
    try:
        if copy := package.find(env):
            yield from _launcher(scene, copy)
            yield from _installed(scene, env, copy)
    except CudaenvError as error:
        yield Finding(error.code, ERROR, f"{error.message}.", [error.cause] * bool(error.cause), error.hint)


def present(scene: Scene, copy: Copy) -> dict[str, Path]:
    """The binaries as they will be at import, when the start-up hook has put back any that a reinstall removed."""
    return {**package.binaries(copy.folder), **place.placed(scene.prefix, scene.state, copy)}


def wanted(scene: Scene, copy: Copy, cuda: Version) -> list[str]:
    known, gpus = rules.of(copy.release), [gpu.capability for gpu in scene.machine.gpus]
    names = rules.default_names(known, cuda, gpus)[: None if gpus else 1]
    return [
        rules.overridden(known, name, scene.environ) or rules.opened(known, name, present(scene, copy))
        for name in names
    ]


def _installed(scene: Scene, env: Env, copy: Copy) -> Iterator[Finding]:
    gpus, known, title = scene.machine.capabilities, rules.of(copy.release), f"bitsandbytes {copy.release}"
    if why := rules.unfit(copy.release, env, gpus):
        raise plan.impossible(env, gpus, f"{title} cannot be imported here", why, plan.code_for(why))
    if lacking := [name for name in distributions.lacking(env, copy.release) if name in UNDECLARED]:
        yield Finding("bnb-imports", ERROR, f"{title} imports {lacking[0]}, which is not installed.", [], FIX)
    files = present(scene, copy)
    runtimes: dict[Version, list[str]] = {env.cuda: []}
    steered = scene.view and (scene.view / "preload/lib/libcudart.so").exists() and (env.site / "cudaenv.pth").exists()
    if known.runtimes:
        if scene.loaded.find(PLATFORM.driver_library, None) and not scene.loaded.find("libcuda.so", None):
            message = f"{title} would load its CPU library: it looks for the driver as libcuda.so."
            yield Finding("bnb-cpu-fallback", ERROR, message, ["only libcuda.so.1 exists"], FIX)
        if not steered:
            found = search.runtimes(known, scene.environ, scene.root)
            runtimes = {search.version(path, env.cuda): [f"it takes its CUDA version from {path}"] for path in found}
        if not runtimes and files:
            message = f"{title} would load its CPU library: it finds no {known.runtimes[0]}."
            where = "searched: $CONDA_PREFIX/lib, LD_LIBRARY_PATH, other variables, /usr/local/cuda/lib64"
            yield Finding("bnb-cpu-fallback", ERROR, message, [where], FIX)
    for cuda, evidence in (runtimes or ({} if files else {env.cuda: []})).items():
        for name in wanted(scene, copy, cuda):
            yield from _binary(scene, env, copy, name, files.get(name), cuda, evidence)


def _binary(
    scene: Scene, env: Env, copy: Copy, name: str, path: Path | None, cuda: Version, evidence: list[str]
) -> Iterator[Finding]:
    known, gpus = rules.of(copy.release), scene.machine.capabilities
    override = scene.environ.get(known.variable)
    # A binary of another major than torch's works as long as that major's libraries are found.
    fault = accept.fault(path, known, rules.cuda_of(name) or cuda, gpus) if path else None
    before = len(scene.loaded.missing)
    loads = (
        list(unmet(scene, None, scene.loaded.missing[before:]))
        if path and not fault and scene.loaded.dlopen(path)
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
        yield from (finding._replace(fix=FIX) for finding in loads)
    elif fault:
        mixed = fault.id == "no-kernel-image" and any(
            not accept.fault(path, known, cuda, [gpu]) for gpu in gpus if path
        )
        yield Finding(
            "mixed-gpus" if mixed else fault.id,
            ERROR,
            f"bitsandbytes {copy.release} would load {name}, which {fault.text}.",
            evidence,
            _fix(scene, env, copy),
        )
    else:
        held = sorted({dotted(version) for other in present(scene, copy) if (version := rules.cuda_of(other))})
        evidence = [
            *(evidence or [f"torch uses CUDA {dotted(cuda)}"]),
            f"{scene.short(copy.folder)} has binaries for {', '.join(held) or 'no CUDA'}",
        ]
        code, what = ("bnb-no-binary", "") if copy.info and held else ("bnb-source-shadow", ", an unbuilt copy,")
        yield Finding(
            code, ERROR, f"bitsandbytes {copy.release}{what} has no {name}.", evidence, _fix(scene, env, copy)
        )


def _fix(scene: Scene, env: Env, copy: Copy) -> str:
    gpus = scene.machine.capabilities
    return FIX if rules.serves(copy.release, env.cuda, gpus) else plan.impossible(env, gpus, "").hint


def _launcher(scene: Scene, copy: Copy) -> Iterator[Finding]:
    pin, repair = trainers.optimizer_pin(Path.cwd()), scene.state["repair"]
    if trainers.identify(Path.cwd())["name"] and pin and copy.release not in SpecifierSet(pin, prereleases=True):
        message = f"The launcher pins bitsandbytes{pin}, and may reinstall that over {copy.release}."
        yield Finding(
            "launcher-reverts", WARNING, message, [], f"change the project's pin to bitsandbytes=={copy.release}"
        )
    elif repair and not package.is_repaired(scene.prefix, copy, repair):
        message = f"bitsandbytes {repair['release']} was repaired, and has been replaced since."
        evidence = [f"{os.path.basename(copy.folder)} is now {copy.release}"]
        yield Finding("launcher-reverts", WARNING, message, evidence, "cudaenv optimizer")

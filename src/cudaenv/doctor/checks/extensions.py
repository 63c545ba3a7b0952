"""Whether other packages' binaries fit this torch, this CUDA and these GPUs."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv.doctor import needs
from cudaenv.doctor.checks.libraries import needs_newer_driver, shadowed, too_old, unmet
from cudaenv.doctor.checks.torch import device_code
from cudaenv.doctor.finding import ERROR, WARNING, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import recipes, releases, torch_builds
from cudaenv.model.versions import numbers
from cudaenv.optimizer import wheels
from cudaenv.planning import torch_choice
from cudaenv.probe import devicecode, installed, python
from cudaenv.probe.package_binaries import Package, links_torch
from cudaenv.probe.python import Env, Torch
from cudaenv.probe.resolution import Process


def check(inspection: Inspection) -> Iterator[Finding]:
    if (env := inspection.env) is None:
        return
    for package in inspection.packages:
        first_of_each_kind: dict[str, Finding] = {}
        for finding in sorted(_of_package(inspection, env, package), key=lambda found: found.severity != ERROR):
            first_of_each_kind.setdefault(finding.id, finding)
        # A build for another CUDA is one for another torch too, and replacing it ends all its other faults.
        # For torch's companions, the command is about the release.
        other_cuda, other_torch = map(first_of_each_kind.get, ("wrong-cuda-major", "ext-abi-mismatch"))
        root = other_torch if other_torch and other_torch.command else other_cuda or other_torch
        if root and _is_optional_plugin(package):
            root = root._replace(severity=WARNING, message=f"{root.message} Only its part for torch is affected.")
        yield from [root] if root else first_of_each_kind.values()


def _of_package(inspection: Inspection, env: Env, package: Package) -> Iterator[Finding]:
    # One that does not link torch may be imported before it, or without it.
    process = inspection.loaded.copy() if package.uses_torch else Process(inspection.environ, env.python)
    process.missing.clear()
    loaded = needs.load(package, process)
    linked = needs.linked(package, process.missing, inspection.majors) if process.missing else []
    missing = [*linked, *needs.opened_later(package, loaded, process)]
    if missing and needs.loads_wheels_itself(package.distribution, env):
        missing = [item for item in missing if item.name not in inspection.own]
    # Without a GPU, a package that can also compute on the CPU is right to.
    has_need = package.uses_torch or bool(inspection.machine.gpus or env.cuda)
    yield from _absent_wheels(env, package)
    for finding in unmet(inspection, missing, package.name, package.uses_torch):
        if finding.id == "wrong-cuda-major" and package.uses_torch and env.torch:
            finding = _with_replacement(inspection, env, package, finding)
        elif finding.remedy is None and (specifier := _releases_for_driver(inspection, package)):
            finding = finding.cured_by_wheel(package.name, specifier)
        yield finding._replace(severity=ERROR if has_need else WARNING)
    if not package.uses_torch:
        yield from (finding for finding in shadowed(inspection, process) if finding.severity == ERROR)
    for path in loaded:
        yield from too_old(inspection, process, path, package.name)
    if not (package.uses_torch and inspection.torch_cannot_run):  # it would have to follow another torch first
        yield from _device_code(inspection, package, list(loaded))
    if (
        env.torch
        and package.uses_torch
        and not inspection.cut_short
        and (evidence := next(_signs_of_other_torch(inspection, env, package, list(loaded)), ""))
    ):
        message = f"{package.name} was built for another torch than {env.torch.version}."
        yield _with_replacement(inspection, env, package, Finding("ext-abi-mismatch", ERROR, message, [evidence]))


def _device_code(inspection: Inspection, package: Package, paths: list[Path]) -> Iterator[Finding]:
    advice = f"install a release of {package.name} for this GPU, or compile its source with `cudaenv build`"
    with_code = [path for path in paths if package.binaries[path].has_device_code]
    if not package.uses_torch and (finding := _too_new_for_driver(inspection, package, with_code)):
        yield finding
    lacking = {path: found for path in with_code for found in device_code(inspection, path, package.name, advice)}
    # Some packages keep kernels for newer GPUs in files of their own, and load them only there.
    is_served = len(lacking) < len(with_code)
    for path, found in lacking.items():
        is_optional = "sm" in path.name or ("flash" in path.name and is_served)
        yield found._replace(severity=ERROR if links_torch(package.binaries[path]) and not is_optional else WARNING)


def _too_new_for_driver(inspection: Inspection, package: Package, paths: list[Path]) -> Finding | None:
    """Judge by its device code a package that has CUDA's runtime built in. It may be there for its CPU code."""
    machine = inspection.machine
    if not paths or machine.runs(releases.known()[-1][0]):
        return None
    major, path = min((devicecode.least_major(path), path) for path in paths)
    if not major or machine.runs(major):
        return None
    evidence = [f"{inspection.short(path)} has that CUDA's code"]
    return needs_newer_driver(inspection, package.name, major, WARNING, evidence)


def _releases_for_driver(inspection: Inspection, package: Package) -> str:
    """Return which releases of ONNX Runtime are for a CUDA major that the driver runs; empty for another package."""
    if package.name != "onnxruntime-gpu" or not package.distribution:
        return ""
    majors = recipes.load("packages")["pypi"][package.name]
    too_new = [first for first, major in majors.items() if not inspection.machine.runs(int(major))]
    is_cure = too_new and len(too_new) < len(majors) and numbers(too_new[0]) <= numbers(package.distribution.version)
    return f"<{too_new[0]}" if is_cure else ""


def _absent_wheels(env: Env, package: Package) -> Iterator[Finding]:
    """Find NVIDIA's wheels that a package always requires. Some look for the wheel itself, and take no other copy."""
    required = installed.requirements(package.distribution.info / "METADATA") if package.distribution else ()
    absent = [
        f"{one.name}{one.specifier}"
        for one in required
        if one.name.startswith("nvidia-")
        and not one.marker
        and python.canonical_name(one.name) not in env.distributions
    ]
    if absent and not (package.distribution and installed.installer_name(package.distribution.info) == "conda"):
        message = (
            f"{package.name} requires a wheel of NVIDIA's that is not installed, and may fail to import without it."
        )
        severity = ERROR if _looks_up(package, absent) else WARNING
        command = shlex.split(wheels.install_command(env, *absent))
        yield Finding("package-missing", severity, message, absent, command=command)


def _looks_up(package: Package, requirements: list[str]) -> bool:
    """Return whether a package's own code asks Python's metadata for one of these wheels, as faiss does at import."""
    assert package.distribution
    info = package.distribution.info
    names = [re.split(r"[<>=!~]", text)[0].encode() for text in requirements]
    paths = (info.parent / path for path in installed.recorded_paths(info) if path.endswith((".py", ".json")))
    text = b"".join(path.read_bytes() for path in paths if path.is_file())
    return b"importlib.metadata" in text and any(name in text for name in names)


def _is_optional_plugin(package: Package) -> bool:
    """Return whether the package works without torch, and keeps its code for torch apart, as Open3D does."""
    linking = [path.name for path, binary in package.binaries.items() if links_torch(binary)]
    if (
        package.distribution is None
        or "torch" in package.name
        or not (linking and all("torch" in name for name in linking))
    ):
        return False
    return not any(
        one.name == "torch" and not one.marker for one in installed.requirements(package.distribution.info / "METADATA")
    )


def _signs_of_other_torch(inspection: Inspection, env: Env, package: Package, paths: list[Path]) -> Iterator[str]:
    assert env.torch
    for path, symbol in inspection.torch_symbols.absent(package, paths):
        yield f"{inspection.short(path)} needs {symbol}"
    if package.distribution:
        pin = installed.exact_pin(package.distribution.info, "torch")
        if pin and numbers(pin)[:2] != numbers(env.torch.version)[:2]:
            yield f"{package.name} {package.distribution.version} requires torch=={pin}"
        yield from _build_records(package.name, package.distribution.info.parent, env.torch)


def _build_records(name: str, site: Path, torch: Torch) -> Iterator[str]:
    """Check what torchvision and xformers record of their builds, as they do themselves at import."""
    if name == "torchvision" and torch.cuda:
        version = python.assigned(site / "torchvision/version.py", "__version__")
        if ((tag := re.search(r"\+cu(\d\d)", version)) and int(tag[1]) != torch.cuda[0]) or version.endswith("+cpu"):
            yield f"torchvision is {version}"
    elif name == "xformers" and torch.cuda:
        with suppress(OSError, ValueError, KeyError, TypeError):
            built = json.loads((site / "xformers/cpp_lib.json").read_bytes())["version"]
            if built["cuda"] // 100 != torch.cuda[0]:
                yield f"it was built for torch {built['torch']}"


def _with_replacement(inspection: Inspection, env: Env, package: Package, finding: Finding) -> Finding:
    """Return the finding with the way to a build for the env's torch.

    Only torch's own companions are installed by name. Anyone can register another name on an index.
    """
    assert env.torch
    release, tag = numbers(env.torch.version), torch_choice.index_tag(env)
    specifier = (
        torch_builds.companion_specifier(package.name, release, is_exact=not tag) if package.distribution else ""
    )
    if package.distribution and installed.is_from_source(package.distribution.info):
        return finding._replace(advice="compile its source again, for this torch: `cudaenv build` does")
    if specifier and inspection.torch_is_changeable and (not tag or inspection.has_torch_index):
        return finding.cured_by_wheel(package.name, specifier)
    if specifier:
        return finding._replace(
            advice=f"install {package.name} {specifier.lstrip('=')} from the index or channel that torch came from"
        )
    advice = (
        f"install a build of {package.name} for torch {env.torch.version}, or compile its source with `cudaenv build`"
    )
    return finding._replace(advice=advice)

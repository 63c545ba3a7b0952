"""From a request to exact packages, never of another CUDA than the one asked for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cudaenv import events
from cudaenv.conda.client import Client, Unsolvable
from cudaenv.conda.index import Index
from cudaenv.errors import CudaenvError
from cudaenv.model import recipes
from cudaenv.model.desired import FORGE, NVIDIA, Package, Toolkit, is_usable, minor_of
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.probe import machine
from cudaenv.toolkit import labels, nccl


class Found(NamedTuple):
    source: str
    version: str
    packages: list[Package]


def is_cuda(name: str) -> bool:
    return re.match(recipes.load("toolkits")["packages"]["cuda"], name) is not None


def is_extra(spec: str) -> bool:
    return spec.partition("=")[0] in recipes.load("toolkits")["packages"]["extras"]


def has_nvcc(packages: list[Package]) -> bool:
    return any(package["name"] == "cuda-nvcc" for package in packages)


def resolve(client: Client, request: Toolkit) -> Toolkit:
    """Return the toolkit with its version, source and exact packages filled in."""
    found = Found("", minor_of(request), [])
    if _specs(request, "required"):
        found = _from_labels(client, request) or _from_channel(client, request)
    packages = found.packages + _companions(client, request, found.packages)
    check_usable(packages)
    channel = client.channels.name(request["channel"])
    return request | {"channel": channel, "version": found.version, "source": found.source, "packages": packages}


def check_usable(packages: list[Package]) -> None:
    for package in packages:
        if not is_usable(package):
            message = f"{package['channel']} lists {package['filename']!r} with an unusable name or no hash"
            raise CudaenvError("bad-index", message, "use another --channel, or report it to this one's owner")


def _asked(request: Toolkit) -> Version:
    return numbers(request["requested"])


def _specs(request: Toolkit, kind: str) -> list[str]:
    profile = recipes.load("toolkits")["profile"].get(request["profile"], {})
    needed = [spec for spec in request["needed"] if not is_extra(spec)] if kind != "optional" else []
    return [*profile.get(kind, []), *needed]


def _solve_toolkit(
    client: Client, request: Toolkit, channels: list[list[Index]], required: list[str], optional: list[str]
) -> list[Package]:
    data = recipes.load("toolkits")["packages"]
    provided = {
        **virtual_packages(),
        **dict.fromkeys(data["compilers"], "99"),
        PLATFORM.sysroot_package: dotted(machine.glibc()),
    }
    from_labels = labels.version_of(channels[0][0].channel)  # then the labels hold the minor
    pins = [f"{name} {minor_of(request)}.*" for name in (["cuda-version"] if from_labels else data["tracking"])]
    packages, depends = client.solve(channels, required, optional, pins, provided)
    if "://" not in request["channel"]:
        return packages
    # NVIDIA's metapackages up to 12.4 give each part a floor and no ceiling. Within one minor's labels that is safe.
    # A mirror may hold many releases, and there the metapackage's floor, the lowest, tells which version belongs.
    floors = [(m[1], m[2]) for spec in depends if (m := re.fullmatch(r"(\S+) ?>= ?([\d.]+)", spec)) and is_cuda(m[1])]
    lowest = dict(sorted(floors, key=lambda floor: numbers(floor[1]), reverse=True))
    ceilings = [f"{name} <={version}" for name, version in lowest.items() if name != "cuda-version"]
    return client.solve(channels, required, optional, pins + ceilings, provided).packages


def virtual_packages() -> dict[str, str]:
    return {"__unix": "0", "__linux": dotted(numbers(os.uname().release)[:2]), "__glibc": dotted(machine.glibc())}


def _from_labels(client: Client, request: Toolkit) -> Found | None:
    if request["channel"] not in ("", NVIDIA):
        return None
    present = labels.discover(client, _asked(request))
    chosen = max((label for label in present if label[: len(_asked(request))] == _asked(request)), default=None)
    if chosen is None:
        missing = f"NVIDIA's channel has no label for CUDA {dotted(_asked(request))}"
        if request["channel"]:
            near = f"it has {', '.join(map(dotted, sorted(present)))}" if present else ""
            raise CudaenvError("unavailable", missing, "choose another version, or --channel conda-forge", near)
        events.listener.warn(f"{missing}; trying conda-forge's {minor_of(request)} packages")
        return None
    channels = [present[label] for label in labels.nearest_first(chosen, list(present))]
    names = {name for indexes in channels for index in indexes for name in index.names()}
    wanted = _specs(request, "required"), [name for name in _specs(request, "optional") if name in names]
    try:
        if "cuda-version" not in names:  # labels before 12.5 are self-contained, which saves conda-forge's index
            with suppress(Unsolvable):
                packages = _solve_toolkit(client, request, channels, wanted[0] + wanted[1], [])
                return Found(NVIDIA, dotted(chosen), packages)
        packages = _solve_toolkit(client, request, [*channels, client.indexes(FORGE)], *wanted)
        if strays := _parts_from_forge(packages):
            raise Unsolvable(f"no label of {minor_of(request)} has a fitting {', '.join(strays)}")
    except Unsolvable as error:
        message = f"NVIDIA's labels do not hold a complete CUDA {dotted(chosen)} ({request['profile']})"
        hint = "try another patch release or --profile, or --channel conda-forge"
        raise CudaenvError("unsolvable", message, hint, str(error)) from None
    return Found(NVIDIA, dotted(chosen), packages)


def _parts_from_forge(packages: list[Package]) -> list[str]:
    """Return parts of the toolkit that the solver took from conda-forge. cuda-version holds no files."""
    return [p["name"] for p in packages if p["channel"] == FORGE and is_cuda(p["name"]) and p["name"] != "cuda-version"]


def _attempts(request: Toolkit) -> Iterator[tuple[list[str], list[str]]]:
    """Yield required and optional specs to try on a channel that holds many releases, best first."""
    whole = [name for name in _specs(request, "required") if name.startswith(("cuda-libraries", "cuda-toolkit"))]
    optional = _specs(request, "optional")
    for version in dict.fromkeys([dotted(_asked(request)), minor_of(request)]):
        yield [*_specs(request, "required"), *(f"{name} {version}.*" for name in whole)], optional
        if _asked(request)[0] == 11:
            yield [f"cudatoolkit {version}.*"], []
    if _asked(request)[0] > 11 and request["profile"] != "needed" and (parts := _specs(request, "parts")):
        yield parts, optional


def _from_channel(client: Client, request: Toolkit) -> Found:
    source = client.channels.name(request["channel"] or FORGE)
    indexes = client.indexes(source)
    if not indexes:
        hint = "check --channel, and that your conda mirror carries it"
        raise CudaenvError("unavailable", f"the channel {source} has no index", hint)
    problems = []
    for system in [[]] if source == FORGE else [[], [FORGE]]:
        channels = [indexes, *map(client.indexes, system)]
        for required, optional in _attempts(request):
            # Without cuda-version in the solution, nothing holds conda-forge's libraries at this minor.
            anchor = ["cuda-version"] if _asked(request)[0] > 11 else []
            try:
                if source == FORGE:
                    packages = _solve_toolkit(client, request, channels, required + anchor, optional)
                else:
                    packages = _solve_toolkit(client, request, channels, required, anchor * (not system) + optional)
            except Unsolvable as error:
                problems.append(str(error))
                continue
            if source == FORGE or not _parts_from_forge(packages):
                return Found(source, _version(request, packages), packages)
    raise CudaenvError(
        "unavailable",
        f"{source} has no CUDA {minor_of(request)} ({request['profile']})",
        "`cudaenv list --available` shows the known releases; another --channel or --profile may have it",
        problems[0] if problems else "",
    )


def _version(request: Toolkit, packages: list[Package]) -> str:
    named = (p["version"] for p in packages if p["name"] in ("cuda-libraries", "cudatoolkit"))
    version = next(named, minor_of(request))
    if numbers(version)[: len(_asked(request))] != _asked(request):
        events.listener.warn(f"this channel has no CUDA {dotted(_asked(request))}; using {version}")
    return version


def _companions(client: Client, request: Toolkit, toolkit: list[Package]) -> list[Package]:
    """Return extras from conda-forge.

    The toolkit counts as installed, so no second one comes along.
    """
    specs = [*request["extras"], *filter(is_extra, request["needed"])]
    if not specs:
        return []
    provided = dict.fromkeys(
        ["cuda-version", "cudatoolkit", "cuda-cudart", "cuda-nvrtc", "libcublas"], minor_of(request)
    )
    provided.update(virtual_packages(), **{package["name"]: package["version"] for package in toolkit})
    channels = [client.indexes(FORGE)]

    def alone(spec: str, installed: dict[str, str]) -> list[Package]:
        return client.solve(channels, [spec], [], [], provided | installed).packages

    narrowed = [nccl.fitting(spec, alone) if spec.startswith("nccl") else spec for spec in specs]
    try:
        packages = client.solve(channels, narrowed, [], [], provided).packages
    except Unsolvable as error:
        message = f"conda-forge has no {' and '.join(specs)} for CUDA {minor_of(request)}"
        raise CudaenvError(
            "unavailable", message, "ask for another version with --with, or leave it out", str(error)
        ) from None
    return [package for package in packages if package["name"] not in provided]

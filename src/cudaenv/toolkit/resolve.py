"""From a request to exact packages, never of another CUDA than the one asked for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cudaenv import events
from cudaenv.conda.client import Client, Unsolvable
from cudaenv.errors import CudaenvError
from cudaenv.model import libraries, recipes
from cudaenv.model.desired import FORGE, NVIDIA, Package, Toolkit, is_usable, minor_of, parse_extras, satisfies
from cudaenv.model.parts import ALL_STATIC
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.toolkit import labels, nccl, parts
from cudaenv.toolkit.solving import Source, exact_pins, virtual_packages

# Every release has this package. It shows that a source has the release, when only parts are asked for.
ANCHOR = "cuda-cudart"
FIRST_SONAME_LIKE_ITS_VERSION = 10  # those of NVTX and cuFile are lower, and do not follow their versions


class Found(NamedTuple):
    source: str
    version: str
    packages: list[Package]


def is_extra(spec: str) -> bool:
    return spec.partition("=")[0] in recipes.load("toolkits")["packages"]["extras"]


def has_nvcc(packages: list[Package]) -> bool:
    return any(package["name"] == "cuda-nvcc" for package in packages)


def extending(held: Toolkit | None, request: Toolkit) -> Toolkit:
    """Return `request` so that `resolve` keeps the release and the packages of `held`, if only its parts change."""
    if held and satisfies(held, request | {"extras": held["extras"], "needed": []}):
        return request | {"version": held["version"], "source": held["source"], "packages": held["packages"]}
    return request


def resolve(client: Client, request: Toolkit) -> Toolkit:
    """Return the toolkit with its version, source and exact packages filled in."""
    request = request | {"extras": parse_extras(request["extras"], _asked(request))}
    found = Found("", minor_of(request), [])
    if _specs(request, "required") or _parts(request):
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


def _parts(request: Toolkit) -> list[str]:
    return [spec for spec in request["extras"] if not is_extra(spec)]


def _solve_toolkit(source: Source, request: Toolkit, required: list[str], optional: list[str]) -> list[Package]:
    """Return the packages of the profile and of the parts. Raise parts.Lacking if the release is without a part."""
    is_anchored = not _specs(request, "required") and not any(spec.startswith("cudatoolkit") for spec in required)
    anchored = [*required, *([ANCHOR] if is_anchored else [])]
    packages = source.solve(anchored, optional)
    versions = {package["name"]: package["version"] for package in packages}
    required = [*required, *(name for name in optional if name in versions)]
    added, pins = [], []
    if "cudatoolkit" in versions:
        parts.check_in_cudatoolkit(_parts(request))
    else:
        release = parts.Release(_asked(request)[0], versions, has_nvcc(packages), "cuda-version" not in versions)
        candidates = parts.candidates(_parts(request), release)
        if candidates:
            pins = source.pins_to_release(candidates, packages, _version(request, packages))
            available = source.available(candidates, [*anchored, *required], pins) | set(versions)
            added = parts.choose(_parts(request), release, available)
    if not (added or is_anchored or request["packages"]):
        return packages
    return source.solve_keeping(request["packages"], [*required, *added], pins)


def _lacking(error: parts.Lacking, source: str, version: str) -> CudaenvError:
    other = {NVIDIA: f"--channel {FORGE}", FORGE: f"--channel {NVIDIA}"}.get(source, "another --channel")
    names = ("static libraries" if name == ALL_STATIC else name for name in error.names)
    message = f"CUDA {version} from {source} has no {' and no '.join(names)}"
    return CudaenvError("unavailable", message, f"leave it out, or try another release or {other}", error.cause)


def _from_labels(client: Client, request: Toolkit) -> Found | None:
    if request["channel"] not in ("", NVIDIA) or request["source"] == FORGE:
        return None
    present = labels.discover(client, _asked(request))
    fitting = [label for label in present if label[: len(_asked(request))] == _asked(request)]
    if not fitting:
        missing = f"NVIDIA's channel has no label for CUDA {dotted(_asked(request))}"
        if request["channel"]:
            near = f"it has {', '.join(map(dotted, sorted(present)))}" if present else ""
            raise CudaenvError("unavailable", missing, "choose another version, or --channel conda-forge", near)
        events.listener.warn(f"{missing}; trying conda-forge's {minor_of(request)} packages")
        return None
    chosen = numbers(request["version"]) if numbers(request["version"]) in fitting else max(fitting)
    channels = [present[label] for label in labels.nearest_first(chosen, list(present))]
    names = {name for indexes in channels for index in indexes for name in index.names()}
    wanted = _specs(request, "required"), [name for name in _specs(request, "optional") if name in names]
    source = Source(client, NVIDIA, minor_of(request), channels)
    try:
        if "cuda-version" not in names:  # labels before 12.5 are self-contained, which saves conda-forge's index
            with suppress(Unsolvable):
                return Found(NVIDIA, dotted(chosen), _solve_toolkit(source, request, wanted[0] + wanted[1], []))
        source = source._replace(channels=[*channels, client.indexes(FORGE)])
        return Found(NVIDIA, dotted(chosen), _solve_toolkit(source, request, *wanted))
    except Unsolvable as error:
        message = f"NVIDIA's labels do not hold a complete CUDA {dotted(chosen)} ({request['profile']})"
        hint = "try another patch release or --profile, or --channel conda-forge"
        raise CudaenvError("unsolvable", message, hint, str(error)) from None
    except parts.Lacking as error:
        raise _lacking(error, NVIDIA, dotted(chosen)) from None


def _of_major(package: str, major: int) -> str:
    """Hold a library's package at the number in its soname, since not every record says which CUDA it is of."""
    known = libraries.known(major).values()
    sonames = [library.soname for library in known if library.package == package and major in library.majors]
    number = numbers(sonames[0].partition(".so.")[2])[0] if sonames else 0
    return f"{package} {number}.*" if number >= FIRST_SONAME_LIKE_ITS_VERSION else package


def _attempts(request: Toolkit) -> Iterator[tuple[list[str], list[str]]]:
    """Yield required and optional specs to try on a channel that holds many releases, best first."""
    whole = [name for name in _specs(request, "required") if name.startswith(("cuda-libraries", "cuda-toolkit"))]
    required = [_of_major(name, _asked(request)[0]) for name in _specs(request, "required")]
    optional = _specs(request, "optional")
    for version in dict.fromkeys([dotted(_asked(request)), minor_of(request)]):
        yield [*required, *(f"{name} {version}.*" for name in whole)], optional
        if _asked(request)[0] == 11:
            yield [f"cudatoolkit {version}.*"], []
    if _asked(request)[0] > 11 and request["profile"] != "needed" and (leaves := _specs(request, "parts")):
        yield leaves, optional


def _from_channel(client: Client, request: Toolkit) -> Found:
    name = client.channels.name(request["channel"] or FORGE)
    indexes = client.indexes(name)
    if not indexes:
        hint = "check --channel, and that your conda mirror carries it"
        raise CudaenvError("unavailable", f"the channel {name} has no index", hint)
    problems, lacking = [], None
    for system in [[]] if name == FORGE else [[], [FORGE]]:
        source = Source(client, name, minor_of(request), [indexes, *map(client.indexes, system)])
        for required, optional in _attempts(request):
            # Without cuda-version in the solution, nothing holds conda-forge's libraries at this minor.
            anchor = ["cuda-version"] if _asked(request)[0] > 11 else []
            try:
                if name == FORGE:
                    packages = _solve_toolkit(source, request, required + anchor, optional)
                else:
                    packages = _solve_toolkit(source, request, required, anchor * (not system) + optional)
            except Unsolvable as error:
                problems.append(str(error))
                continue
            except parts.Lacking as error:
                lacking = error
                break
            version = _version(request, packages)
            if numbers(version)[: len(_asked(request))] != _asked(request):
                events.listener.warn(f"this channel has no CUDA {dotted(_asked(request))}; using {version}")
            return Found(name, version, packages)
    if lacking:
        raise _lacking(lacking, name, minor_of(request))
    raise CudaenvError(
        "unavailable",
        f"{name} has no CUDA {minor_of(request)} ({request['profile']})",
        "`cudaenv add` another release (`cudaenv list --available` shows them), or try another --channel or --profile",
        problems[0] if problems else "",
    )


def _version(request: Toolkit, packages: list[Package]) -> str:
    named = (p["version"] for p in packages if p["name"] in ("cuda-libraries", "cudatoolkit"))
    return next(named, minor_of(request))


def _companions(client: Client, request: Toolkit, toolkit: list[Package]) -> list[Package]:
    """Return extras from conda-forge.

    The toolkit counts as installed, so no second one comes along.
    """
    specs = list(filter(is_extra, [*request["extras"], *request["needed"]]))
    if not specs:
        return []
    provided = dict.fromkeys(
        ["cuda-version", "cudatoolkit", "cuda-cudart", "cuda-nvrtc", "libcublas"], minor_of(request)
    )
    provided.update(virtual_packages(), **{package["name"]: package["version"] for package in toolkit})
    channels = [client.indexes(FORGE)]

    def alone(spec: str, installed: dict[str, str]) -> list[Package]:
        return client.solve(channels, [spec], [], [], provided | installed).packages

    def solve(wanted: list[str], kept: list[Package]) -> list[Package]:
        packages = client.solve(channels, wanted, [], exact_pins(kept), provided).packages
        return [package for package in packages if package["name"] not in provided]

    # What the toolkit holds stays if it can. Only an NCCL that is new has to be fitted to the machine.
    held = [package for package in request["packages"] if package["name"] not in provided]
    others = [package for package in held if package["name"] != "nccl"]
    if others != held:
        with suppress(Unsolvable):
            return solve(specs, held)
    narrowed = [nccl.fitting(spec, alone) if spec.startswith("nccl") else spec for spec in specs]
    if others:
        with suppress(Unsolvable):
            return solve(narrowed, others)
    try:
        return solve(narrowed, [])
    except Unsolvable as error:
        message = f"conda-forge has no {' and '.join(specs)} for CUDA {minor_of(request)}"
        raise CudaenvError(
            "unavailable", message, "ask for another version with --with, or leave it out", str(error)
        ) from None

"""From a command's options to the resolved toolkit that the prefix should hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cudaenv import events
from cudaenv.activation import variables
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.model import releases
from cudaenv.model.desired import Toolkit, as_named, is_second_cudnn, minor_of, parse_extras, satisfies, unresolved
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.planning import missing_libraries, versions
from cudaenv.planning.toolkits import check_driver
from cudaenv.probe import declared, xla
from cudaenv.probe.machine import Machine
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project.manifest import Manifest
from cudaenv.toolkit import resolve

FIRST_WITH_NVCC_EVERYWHERE = 12  # conda-forge has CUDA 11 as libraries only


def for_add(
    snapshot: Snapshot, client: Client, given: Toolkit, project: Manifest | None, optimizer_sonames: Sequence[str]
) -> Toolkit:
    """Return the toolkit for `add`. `given` holds its options, and is empty where the user gave none."""

    def request(version: Version) -> Toolkit:
        result = _starting_point(snapshot, version, project)
        is_held = minor_of(result) in snapshot.state["toolkits"]
        if given["profile"]:
            is_beside = numbers(snapshot.state["selected"])[:1] not in ((), version[:1])  # `needed` serves the selected
            result |= {"profile": given["profile"], "needed": result["needed"] if is_beside else []}
        elif is_held and result["profile"] == "needed":
            result["profile"] = "dev"
        result["extras"] = parse_extras([*result["extras"], *given["extras"]], version)
        result["channel"] = given["channel"] or result["channel"]
        if snapshot.env and result["profile"] == "needed":
            if _lacks_kernel_compiler(snapshot, version[0]):
                result["extras"] = sorted({*result["extras"], "nvcc"})
            sonames = list(optimizer_sonames) if snapshot.env.cuda[:1] == version[:1] else []
            return _with_libraries(
                snapshot, result, sonames + missing_libraries.required_by_env(snapshot.env, version[0])
            )
        return result

    version = numbers(given["requested"])
    if project and project.desired["selected"] and not version:
        version = numbers(project.desired["toolkits"][project.desired["selected"]]["requested"])
    candidates = versions.candidates(version, snapshot)
    toolkit = _first_available(
        snapshot, client, candidates if len(version) > 1 else versions.with_neighbours(candidates), request
    )
    toolkit = as_named(toolkit) if len(version) > 1 else toolkit
    is_new = toolkit is not snapshot.state["toolkits"].get(minor_of(toolkit))
    if is_new and toolkit["profile"] in ("dev", "full") and not resolve.has_nvcc(toolkit["packages"]):
        events.listener.warn(f"{_no_nvcc(toolkit)}. NVIDIA's label has one (--channel nvidia)")
    check_gpus(toolkit, snapshot.machine, must=False)
    return toolkit


def for_build(snapshot: Snapshot, client: Client, channel: str, project: Manifest | None) -> Toolkit:
    """Return a toolkit with an nvcc that compiles for the target's GPUs."""

    def request(version: Version) -> Toolkit:
        result = _starting_point(snapshot, version, project)
        profile = "full" if result["profile"] == "full" else "dev"
        return result | {"profile": profile, "channel": channel or result["channel"]}

    candidates = versions.candidates((), snapshot)
    toolkit = snapshot.state["toolkits"].get(dotted(candidates[0]))
    if not toolkit or not resolve.has_nvcc(toolkit["packages"]):
        toolkit = _first_available(snapshot, client, versions.with_neighbours(candidates), request)
    if not resolve.has_nvcc(toolkit["packages"]):
        raise CudaenvError("nvcc-missing", _no_nvcc(toolkit), "use --channel nvidia, or a torch for CUDA 12 or newer")
    check_gpus(toolkit, snapshot.machine, must=True)
    return toolkit


def smallest(
    snapshot: Snapshot,
    client: Client,
    channel: str,
    project: Manifest | None,
    sonames: Sequence[str],
    major: int,
    parts: Sequence[str] = (),
) -> Toolkit:
    """Return the selected toolkit, or one of links alone, with `parts` and packages for what is missing of `sonames`.

    With no toolkit selected, it is one of `major`, unless that is 0.
    """
    state = snapshot.state

    def request(version: Version) -> Toolkit:
        result = _starting_point(snapshot, version, project)
        if minor_of(result) not in state["toolkits"] and result["profile"] != "needed":
            result = unresolved(numbers(result["requested"]), "needed", channel=result["channel"])
        result = _with_libraries(snapshot, result, sonames)
        result["extras"] = sorted({*result["extras"], *parts})
        same = state["toolkits"].get(minor_of(result))
        return result if same and satisfies(same, result) else result | {"channel": channel or result["channel"]}

    if project and project.desired["selected"] and state["selected"] in ("", project.desired["selected"]):
        candidates = [numbers(project.desired["selected"])]
    elif held := state["toolkits"].get(state["selected"]):
        candidates = [numbers(state["selected"])]
        candidates = versions.with_neighbours(candidates) if held.get("is_provisional") else candidates
    else:
        candidates = versions.with_neighbours(versions.candidates((major,) if major else (), snapshot))
    try:
        is_hopeless = parts and candidates[0][0] < FIRST_WITH_NVCC_EVERYWHERE  # if the first lacks it, all do
        return _first_available(snapshot, client, candidates[:1] if is_hopeless else candidates, request)
    except CudaenvError as error:
        if not parts or error.code != "unavailable":
            raise
        events.listener.warn(f"{error.message}; taking the libraries alone")
        return smallest(snapshot, client, channel, project, sonames, major)


def for_other_major(
    snapshot: Snapshot, client: Client, channel: str, project: Manifest | None, specs: set[str], major: int
) -> Toolkit:
    """Return a toolkit of `major` for packages that need it beside the selected one. `needed` marks it as that."""
    held = [numbers(minor) for minor in snapshot.state["toolkits"] if numbers(minor)[0] == major]
    selected = snapshot.state["toolkits"].get(snapshot.state["selected"])

    def request(version: Version) -> Toolkit:
        result = _starting_point(snapshot, version, project)
        if not held:
            result = unresolved(version, "needed", channel=channel or (selected or result)["channel"])
        return with_specs(result, specs)

    return _first_available(snapshot, client, [max(held)] if held else versions.candidates((major,), snapshot), request)


def for_second_cudnn(snapshot: Snapshot, client: Client, channel: str, spec: str, selected: Version) -> Toolkit:
    """Return a toolkit of another minor that holds only this cuDNN, since the selected one holds another."""
    toolkits = snapshot.state["toolkits"]
    held = [
        numbers(minor) for minor, toolkit in toolkits.items() if is_second_cudnn(toolkit) and spec in toolkit["extras"]
    ]
    minors = versions.with_neighbours([selected])[1:]
    candidates = [minor for minor in minors if minor in held] or [
        minor for minor in minors if dotted(minor) not in toolkits
    ]
    return _first_available(
        snapshot, client, candidates, lambda version: unresolved(version, "needed", [spec], channel)
    )


def _lacks_kernel_compiler(snapshot: Snapshot, major: int) -> bool:
    """Return whether XLA or Numba needs the part `nvcc`."""
    env, environ = snapshot.env, variables.undo(snapshot.variables)
    if env is None or major < FIRST_WITH_NVCC_EVERYWHERE:
        return False
    uses_nvvm = any(one.uses_nvvm and one.major == major for one in declared.in_env(env))
    if uses_nvvm and declared.nvvm_fault(env, major, environ, None):
        return True
    users = (one for one in xla.frameworks(env) if one.major == major)
    return any(xla.lacking(one, env, environ, snapshot.machine, None) for one in users)


def _starting_point(snapshot: Snapshot, version: Version, project: Manifest | None) -> Toolkit:
    """Return the prefix's toolkit of that minor, else the project's, else the defaults, as a new request."""
    minor = dotted(version[:2])
    base = snapshot.state["toolkits"].get(minor)
    if base is None and project:
        base = project.desired["toolkits"].get(minor, project.defaults | {"requested": minor})
    base = base or unresolved(version, "dev")
    requested = numbers(base["requested"]) if len(version) == 2 else version
    return unresolved(requested, base["profile"], base["extras"], base["channel"]) | {"needed": base["needed"]}


def _with_libraries(snapshot: Snapshot, request: Toolkit, sonames: Sequence[str]) -> Toolkit:
    """Add the packages that supply those of `sonames` that neither the env, the system nor the toolkit has."""
    if not sonames:
        return request
    specs = missing_libraries.packages(snapshot.prefix, snapshot.env, sonames, numbers(request["requested"])[0])
    supplied = {extra.partition("=")[0] for extra in request["extras"]}
    held = snapshot.state["toolkits"].get(minor_of(request))
    if held and held["profile"] == request["profile"] != "needed":
        supplied |= {package["name"] for package in held["packages"]}
        specs = set(filter(resolve.is_extra, specs)) if "cudatoolkit" in supplied else specs
    return with_specs(request, {spec for spec in specs if spec.partition("=")[0] not in supplied})


def with_specs(request: Toolkit, specs: set[str]) -> Toolkit:
    """Add to what the toolkit needs. It can hold one cuDNN: the one that it has, or else the newest."""
    cudnn = sorted(filter(missing_libraries.is_cudnn, specs))
    is_taken = any(map(missing_libraries.is_cudnn, [*request["needed"], *request["extras"]]))
    return request | {"needed": sorted({*request["needed"], *specs.difference(cudnn if is_taken else cudnn[:-1])})}


def _first_available(
    snapshot: Snapshot,
    client: Client,
    candidates: list[Version],
    request_for: Callable[[Version], Toolkit],
) -> Toolkit:
    """Return the toolkit for the first of `candidates` that the prefix or a channel has."""
    errors = []
    for version in candidates:
        request = request_for(version)
        client.channels.name(request["channel"])  # it may hold a login, which a repair will need
        held = snapshot.state["toolkits"].get(minor_of(request))
        if held and satisfies(held, request):
            return held
        if request["profile"] == "needed" and not (request["needed"] or request["extras"]):
            links = resolve.resolve(client, request)
            return links | {"is_provisional": True} if len(candidates) > 1 and not held else links
        releases.check_exists(version)
        check_driver(snapshot.machine, version[0])
        client.warm_up()
        try:
            with events.listener.step(f"Resolving CUDA {dotted(version)}"):
                return resolve.resolve(client, resolve.extending(held, request))
        except CudaenvError as error:
            if error.code != "unavailable":
                raise
            if version != candidates[-1]:
                events.listener.note(f"{error.message}; trying another release")
            errors.append(error)
    raise errors[0]


def _no_nvcc(toolkit: Toolkit) -> str:
    return f"{toolkit['source']} has CUDA {minor_of(toolkit)} as libraries only: there is no nvcc"


def check_gpus(toolkit: Toolkit, machine: Machine, must: bool) -> None:
    """Warn, or raise if it `must`, where the toolkit cannot compile for one of the GPUs."""
    minor = numbers(minor_of(toolkit))
    for gpu in machine.capabilities if toolkit["packages"] else ():
        if not releases.compiles_for(minor, gpu):
            message = f"CUDA {dotted(minor)} cannot compile for {machine.titles([gpu])}"
            if must:
                hint = f"use {releases.describe_span(gpu)}, with a torch to match"
                raise CudaenvError("no-kernel-image", message, hint)
            events.listener.warn(f"{message}; that takes {releases.describe_span(gpu)}")

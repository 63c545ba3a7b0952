"""`lock`. It writes the project's files, and nothing in the prefix."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cudaenv import events
from cudaenv.model import libraries, releases
from cudaenv.model.desired import Desired, Toolkit, is_second_cudnn, minor_of, parse_channel, satisfies
from cudaenv.model.versions import numbers
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import locate, lockfile, manifest, tracking
from cudaenv.system import files

if TYPE_CHECKING:
    from cudaenv.conda.client import Client


def lock(snapshot: Snapshot, client: Client) -> tuple[Path, dict[str, Toolkit], bool]:
    """Write `cudaenv.toml` from the prefix if there is none, and bring the lock up to date with it."""
    path, lock_path = snapshot.folder / locate.MANIFEST, snapshot.folder / locate.LOCK
    if is_new := not path.exists():
        from cudaenv.project import editing

        text = editing.created(path, snapshot.prefix, snapshot.state)
    else:
        text = manifest.read_bytes(path)
    listed = manifest.parse(text, path).desired
    old = lockfile.read(lock_path, listed["toolkits"])
    toolkits = resolved(snapshot, client, listed, old)
    packages = [package for toolkit in toolkits.values() for package in toolkit["packages"]]
    # Labels give md5 only. The sha256 that the lock promises takes a download.
    if unhashed := [package for package in packages if not package["sha256"]]:
        from cudaenv.toolkit import install

        install.fill_in_hashes(client, snapshot.prefix, unhashed)
    if is_new:
        files.write(path, text)
    if is_new or not tracking.prefixes_of(snapshot.folder):
        tracking.assign(snapshot.folder, snapshot.prefix)
    release = listed["release"] or old["locked_release"] or snapshot.state["locked_release"]
    return path, toolkits, files.write(lock_path.resolve(), lockfile.serialized(toolkits, release))


def stale_parts(listed: Desired, locked: Desired) -> list[str]:
    """Return what the lock and `cudaenv.toml` disagree about."""
    requests, toolkits = listed["toolkits"], locked["toolkits"]
    met = {minor for minor in toolkits if minor in requests and satisfies(toolkits[minor], requests[minor])}
    stale = [f"CUDA {minor}" for minor in sorted({*requests, *toolkits} - met)]
    if listed["release"] and locked["locked_release"] not in ("", listed["release"]):
        stale.append("bitsandbytes")
    return stale


def resolved(snapshot: Snapshot, client: Client, listed: Desired, locked: Desired) -> dict[str, Toolkit]:
    """Return a toolkit for each one `listed`: the locked one, else the installed one, else a new solve."""
    toolkits: dict[str, Toolkit] = {}
    for minor, request in listed["toolkits"].items():
        client.channels.name(request["channel"])  # it may hold a login
        known = [source["toolkits"][minor] for source in (locked, snapshot.state) if minor in source["toolkits"]]
        found = next((toolkit for toolkit in known if satisfies(toolkit, request)), None)
        toolkits[minor] = found or _solve(
            snapshot, client, _with_needed(snapshot, listed, request), known[0] if known else None
        )
    return toolkits


def _with_needed(snapshot: Snapshot, listed: Desired, request: Toolkit) -> Toolkit:
    """Return a `needed` request with what the env lacks, except what another of the listed toolkits is there for."""
    from cudaenv.planning import missing_libraries, requests

    is_selected = minor_of(request) == listed["selected"]
    if request["profile"] != "needed" or snapshot.env is None or (is_second_cudnn(request) and not is_selected):
        return request
    major, others = numbers(request["requested"])[0], [one for one in listed["toolkits"].values() if one is not request]
    majors, known = {numbers(one["requested"])[0] for one in others}, libraries.known(major)
    required = missing_libraries.required_by_env(snapshot.env, major)
    sonames = [name for name in required if major in known[name].majors or majors.isdisjoint(known[name].majors)]
    beside = {one["extras"][0] for one in others if is_second_cudnn(one) and numbers(one["requested"])[0] == major}
    specs = missing_libraries.packages(snapshot.prefix, snapshot.env, sonames, major)
    return requests.with_specs(request, specs - beside)


def _solve(snapshot: Snapshot, client: Client, request: Toolkit, held: Toolkit | None) -> Toolkit:
    from cudaenv.planning import compilers
    from cudaenv.toolkit import resolve

    version = numbers(request["requested"])
    releases.check_exists(version)
    request = request | {"channel": request["channel"] or parse_channel(snapshot.variables.get("CUDAENV_CHANNEL", ""))}
    with events.listener.step(f"Resolving CUDA {request['requested']}"):
        toolkit = resolve.resolve(client, resolve.extending(held, request))
    return compilers.with_compiler(snapshot, client, toolkit)

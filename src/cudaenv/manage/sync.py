"""`lock` and `sync`."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv import events
from cudaenv.conda import cache
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.manage import needed
from cudaenv.manage.apply import Change, Outcome, carry_out
from cudaenv.manage.context import Flags, named_target, opened
from cudaenv.model import releases
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Toolkit, Wishes
from cudaenv.model.versions import numbers
from cudaenv.model.wants import Request, parse_channel
from cudaenv.optimizer import repair
from cudaenv.probe import machine, python
from cudaenv.project import editing, locate, lockfile, manifest, remembered, tracking, trainers
from cudaenv.project.lockfile import Lock
from cudaenv.system import cache_entries
from cudaenv.toolkit import install, resolve


def lock(prefix: Prefix, offline: bool) -> tuple[Path, Lock, bool]:
    """Write `cudaenv.toml` from the prefix if there is none, and bring the lock up to date with it."""
    path, state = Path.cwd() / locate.MANIFEST, prefix.read()
    if not path.exists():
        editing.create(path, prefix, state["toolkits"][prefix.find()])
        editing.update(path, state["toolkits"], [], prefix.find(), state["wishes"])
    with Client(offline) as client:
        requests = manifest.read(path).toolkits
        locked = _complete(client, prefix, requests, lockfile.read(path.with_name(locate.LOCK), requests))
        # Labels give md5 only. The sha256 that the lock promises takes a download.
        packages = [package for toolkit in locked.toolkits.values() for package in toolkit["packages"]]
        if unhashed := [package for package in packages if not package["sha256"]]:
            with cache_entries.in_use():
                needs = install.cost(prefix, unhashed)._replace(prefix_bytes=0)
                install.check_room(prefix, needs)
                install.download(client, needs.missing)
                for package in unhashed:
                    package["sha256"] = cache.recorded_sha256(package)
    return path, locked, lockfile.write(path.with_name(locate.LOCK), locked)


def _stale(requests: dict[str, Request], locked: Lock) -> list[str]:
    met = {
        minor for minor, toolkit in locked.toolkits.items() if minor in requests and requests[minor].is_met_by(toolkit)
    }
    return sorted({*requests, *locked.toolkits} - met)


def _complete(client: Client, prefix: Prefix, requests: dict[str, Request], old: Lock) -> Lock:
    """A lock that meets `requests`: what is locked already, else what is installed, else a new solve."""
    state = prefix.read()
    toolkits: dict[str, Toolkit] = {}
    for minor, request in requests.items():
        known = (source[minor] for source in (old.toolkits, state["toolkits"]) if minor in source)
        if found := next(filter(request.is_met_by, known), None):
            toolkits[minor] = found
            continue
        releases.check_exists(request.version)
        request = request._replace(channel=request.channel or parse_channel(os.environ.get("CUDAENV_CHANNEL", "")))
        if request.profile == "needed" and (env := python.inspect(prefix)):
            specs = needed.packages(prefix, env, needed.for_env(env, request.version[0]), request.version[0])
            request = request._replace(needed=tuple(sorted(specs)))
        with events.listener.step(f"Resolving CUDA {minor}"):
            toolkits[minor] = resolve.resolve(client, request)
    return Lock(toolkits, old.optimizer or state["wheels"].get("bitsandbytes", ""))


def sync(prefix: Prefix, flags: Flags, must_be_locked: bool) -> tuple[Outcome, Wishes]:
    """Make the prefix match the project's files; without them, its own state; without that, its remembered request."""
    folder = Path.cwd()
    path = folder / locate.MANIFEST
    wanted = manifest.read(path) if path.exists() else None
    if wanted is None and (must_be_locked or (folder / locate.LOCK).exists()):
        raise CudaenvError("stale-lock", f"this folder has no {locate.MANIFEST}", "restore it, or run `cudaenv lock`")
    if (
        wanted
        and not tracking.manifest_for(prefix)
        and (prefix.has_state or remembered.load(prefix))
        and not must_be_locked
    ):
        wanted = None  # the file is about another prefix, and this one has a request of its own
    if wanted:
        locked = lockfile.read(folder / locate.LOCK, wanted.toolkits)
        if must_be_locked and (stale := _stale(wanted.toolkits, locked)):
            message = f"{locate.LOCK} does not match {locate.MANIFEST} for CUDA {', '.join(stale)}"
            raise CudaenvError("stale-lock", message, "run `cudaenv lock`, and commit the result")
    with opened(prefix, flags) as context:
        if wanted:
            for request in wanted.toolkits.values():
                context.client.channels.name(request.channel)
            locked, current, wishes = (
                _complete(context.client, prefix, wanted.toolkits, locked),
                wanted.current,
                wanted.wishes,
            )
        else:
            own = remembered.of(prefix, context.state)
            record = own if own["toolkits"] else remembered.load(prefix) or own
            locked, current, wishes = Lock(record["toolkits"], record["optimizer"]), record["current"], record["wishes"]
        if not locked.toolkits:
            raise CudaenvError(
                "nothing-to-sync", f"no toolkit has been asked for in {prefix}", "run `cudaenv add VERSION`"
            )
        context.client.channels.name(parse_channel(os.environ.get("CUDAENV_CHANNEL", "")))  # it may hold a login
        wishes = wishes | named_target(flags)
        context = context._replace(machine=machine.target(flags.gpu, flags.driver, wishes))
        pin = f"=={locked.optimizer}" if locked.optimizer else trainers.optimizer_pin(folder)
        wish = repair.Wish(wishes.get("release", ""), pin) if wishes.get("optimizer", True) else None
        current = current if current in locked.toolkits else max(locked.toolkits, key=numbers)
        outcome = carry_out(
            context, Change(locked.toolkits, current, wishes, wish, list(locked.toolkits), thorough=True)
        )
        if not flags.dry_run:
            remembered.save(prefix, context.state)
            if wanted and not must_be_locked:
                chosen = locked.optimizer or context.state["wheels"].get("bitsandbytes", "")
                lockfile.write(folder / locate.LOCK, Lock(locked.toolkits, chosen))
    if resolve.lacks_compiler(locked.toolkits[current]):
        events.listener.warn("nvcc accepts no compiler on this machine, and none is locked; `cudaenv add` brings one")
    return outcome, wishes

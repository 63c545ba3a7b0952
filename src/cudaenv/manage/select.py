"""`use` and `remove`."""

from __future__ import annotations

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.manage import session
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.model.versions import Version
from cudaenv.project import tracking


def use(prefix: Prefix, version: Version) -> tuple[str, bool]:
    """Select a toolkit. Return its minor, and whether it was not selected before.

    Loading filelock takes longer than all the rest, so a prefix at rest is switched without it. A command that starts
    later sees the new selection; if one started meanwhile, the switch is made again in its turn.
    """
    was, seen = prefix.current(), prefix.read()
    prefix.find(version)
    prefix.check_writable()
    unlocked = not tracking.manifest_for(prefix) and session.is_at_rest(prefix)
    if unlocked:
        minor = _switch(prefix, seen, version)
        if session.is_at_rest(prefix) and prefix.read() == seen:
            return minor, minor != was
    with session.changing(prefix, mend=unlocked) as state:
        minor = _switch(prefix, state, version)
    return minor, minor != was


def _switch(prefix: Prefix, state: State, version: Version) -> str:
    minor = prefix.find(version)
    if not prefix.view(minor).is_dir():
        raise CudaenvError("not-installed", f"the files of CUDA {minor} are missing", "run `cudaenv sync`")
    prefix.select(minor)
    tracking.record(prefix, state, [minor])
    return minor


def remove(prefix: Prefix, version: Version) -> str:
    """Remove one toolkit and return its minor. The hooks and the optimizer's repairs stay."""
    tracking.manifest_for(prefix)
    with session.changing(prefix) as state:
        minor = only_match(prefix, version)
        env = session.inspect_or_none(prefix)
        session.begin(prefix, "")
        del state["toolkits"][minor]
        prefix.write(state)
        session.settle(prefix, state, env, "")
        session.finish(prefix, state)
        tracking.record(prefix, state, dropped=[minor])
    return minor


def only_match(prefix: Prefix, version: Version) -> str:
    minor = prefix.find(version)
    kin = [other for other in prefix.read()["toolkits"] if other.startswith(f"{version[0]}.")]
    if len(version) == 1 and len(kin) > 1:
        raise CudaenvError("ambiguous-version", f"{version[0]} could mean {' or '.join(kin)}", "name the one to remove")
    return minor


def remove_all(prefix: Prefix) -> list[str]:
    """Leave the prefix as it was before cudaenv. Return the toolkits that it held."""
    if not prefix.root.exists():
        return []
    tracking.manifest_for(prefix)
    with session.changing(prefix) as state, events.listener.step("Removing toolkits and hooks"):
        held = list(state["toolkits"])
        session.clear(prefix, state, session.inspect_or_none(prefix))
        tracking.record(prefix, state, dropped=held)
    return held

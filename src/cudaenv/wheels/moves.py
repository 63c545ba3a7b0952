"""Which distributions change when some must: those that are tied to them move too, and nothing else does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from cudaenv.probe import installed
from cudaenv.probe.python import Distribution, Env, canonical_name
from cudaenv.wheels import leftovers
from cudaenv.wheels.uv import Request, Unresolvable, Uv

OWN_CHECKS = ("torch", "bitsandbytes")


class Moves(NamedTuple):
    versions: dict[str, str]  # of the distributions to install
    needed: set[str]  # all that the request takes, whether they change or not
    stranded: dict[str, str]  # those that would have to move and cannot, with what they require
    reasons: dict[str, str]  # why each moves that the request does not itself take


def solve(env: Env, uv: Uv, request: Request, companions: Mapping[str, str], forced: set[str]) -> Moves:
    """Resolve `request`, then as many of `companions` and of what is tied as can be. Raise only for `request`.

    The distributions in `forced` are installed even if their version stays.
    """
    request = _sparing(env, request, {*request.specifiers, *companions})
    stranded: dict[str, str] = {}
    known = {name: specifier for name, specifier in companions.items() if specifier}
    try:  # they usually all fit, which saves a resolution for each
        pins = uv.resolve(request._replace(specifiers=request.specifiers | known))
        request = request._replace(specifiers=request.specifiers | {name: f"==={pins[name]}" for name in known})
    except Unresolvable:
        if not known:
            raise
        pins = uv.resolve(request)
    lowered: dict[str, str] = {}
    reasons = dict.fromkeys(companions, "it must match torch")

    def changed() -> dict[str, str]:
        present = {name: found.version for name, found in env.distributions.items()}
        return {
            name: version for name, version in pins.items() if name in forced or not _same(version, present.get(name))
        }

    def take(name: str, specifier: str) -> bool:
        """Those that have gone down may go further down together, since a family's releases depend on each other."""
        nonlocal request, pins
        going_down = {**lowered, name: specifier} if specifier.startswith("<") else {}
        wider = request._replace(specifiers={**request.specifiers, name: specifier, **going_down})
        with suppress(Unresolvable):
            pins = uv.resolve(wider, lowest=specifier.startswith(">") and name not in companions)
            lowered.update(going_down)
            request = wider._replace(
                specifiers=wider.specifiers | {one: f"==={pins[one]}" for one in (name, *going_down)}
            )
            return True
        return False

    # A package that is new to the env comes in its newest release, and that may move others needlessly.
    for name in [name for name in changed() if name in env.distributions and name not in request.specifiers]:
        if not name.startswith(leftovers.CAME_WITH_TORCH):
            with suppress(Unresolvable):
                held = request._replace(limits=(*request.limits, f"{name}=={env.distributions[name].version}"))
                pins = uv.resolve(held)
                request = request._replace(
                    specifiers=request.specifiers
                    | {new: f"==={pins[new]}" for new in pins if new not in env.distributions}
                )
    for name, specifier in companions.items():
        if name not in request.specifiers and not (specifier and take(name, specifier)):
            stranded[name] = "another torch"
    for name, requirement in _needing_newer_torch(env, pins["torch"]) if "torch" in request.specifiers else ():
        own = env.distributions[name]
        with suppress(Unresolvable):  # the extra chooses the release, but what else it lists is not wanted
            fitting = uv.resolve(request._replace(specifiers={**request.specifiers, name: f"[torch]<{own.version}"}))
            if take(name, f"<={fitting[name]}"):
                reasons[name] = f"{own.version} is made for torch{requirement.specifier}"
    while tied := next((one for one in _tied(env, changed(), set(pins)) if one[0] not in stranded), None):
        name, requirement = tied
        dependency, own = canonical_name(requirement.name), env.distributions[name]
        was = env.distributions.get(dependency)
        is_down = was is not None and Version(pins[dependency]) < Version(was.version)
        wanted = f"{requirement.name}{requirement.specifier}"
        if name in request.excluded or not take(name, f"{'<' if is_down else '>'}{own.version.partition('+')[0]}"):
            stranded[name] = wanted
        reasons[name] = f"{own.version} requires {wanted}"
    return Moves(changed(), set(pins), stranded, reasons)


def is_from_index(found: Distribution) -> bool:
    """Return whether it is a plain release that pip or uv installed by name."""
    is_release = re.fullmatch(r"[\d.]+(post\d+)?", found.version) is not None
    is_named = not (found.info / "direct_url.json").exists()
    return is_release and is_named and installed.installer_name(found.info) != "conda"


def _needing_newer_torch(env: Env, torch: str) -> Iterator[tuple[str, Requirement]]:
    """Yield those whose extra `torch` rules out an older torch. With one, transformers imports and has no models."""
    if env.torch and Version(torch) < Version(env.torch.version):
        for name, found in env.distributions.items():
            wanted = installed.of_extra(found.info, "torch") if is_from_index(found) else None
            if wanted and any(one.operator[0] == ">" and not one.contains(torch) for one in wanted.specifier):
                yield name, wanted


def _same(version: str, other: str | None) -> bool:
    with suppress(InvalidVersion):
        return other is not None and Version(version) == Version(other)
    return False


def _sparing(env: Env, request: Request, moving: set[str]) -> Request:
    """Hold numpy and conda's packages where they are, and keep what is no release on an index out of the resolution."""
    held, excluded = [], list(request.excluded)
    for name, found in env.distributions.items():
        if name in moving or name.startswith("nvidia-") or name == "triton":
            continue
        if not is_from_index(found):
            excluded.append(name)
        elif name == "numpy":
            held.append(f"numpy=={found.version}")
    return request._replace(limits=(*request.limits, *held), excluded=tuple(excluded))


def _tied(env: Env, changed: Mapping[str, str], resolved: set[str]) -> Iterator[tuple[str, Requirement]]:
    """Yield each other distribution that rejects a new version, with that requirement."""
    for name, found in env.distributions.items():
        if name in resolved or name in OWN_CHECKS or name.startswith(("nvidia-", "cuda-")):
            continue
        for requirement in installed.applying(found.info, env.version):
            version = changed.get(canonical_name(requirement.name))
            if version and not requirement.specifier.contains(version, prereleases=True):
                yield name, requirement
                break

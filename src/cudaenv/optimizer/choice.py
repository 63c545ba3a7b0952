"""Choosing a release of bitsandbytes, and the binaries that it needs, cheapest step first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cudaenv.errors import CudaenvError
from cudaenv.model import releases
from cudaenv.model.versions import Version, dotted
from cudaenv.optimizer import accept, package, rules
from cudaenv.optimizer.package import Copy
from cudaenv.probe import devicecode, installed
from cudaenv.probe.python import Env


class Target(NamedTuple):
    env: Env
    gpus: Sequence[Version]  # in CUDA's order; empty for any
    environ: Mapping[str, str]


class Binaries(NamedTuple):
    opened: str  # the file that the loader will open
    placements: dict[str, Path]  # names to create or replace, with their sources
    notes: list[str]


def choose_release(env: Env, gpus: Sequence[Version], pin: str) -> str:
    """Return the release for an env that has none: the newest within the project's pin, or else the newest that
    suits.
    """
    from packaging.specifiers import SpecifierSet

    wanted = SpecifierSet(pin)
    exact = [spec.version for spec in wanted if spec.operator in ("==", "===") and "*" not in spec.version]
    if fitting := exact or list(wanted.filter(rules.suitable(env, gpus))):
        return str(fitting[-1])
    raise impossible(env, gpus, f"no known release of bitsandbytes{pin} suits this env")


def impossible(
    env: Env, gpus: Sequence[Version], message: str, cause: str = "", code: str = "bnb-no-binary"
) -> CudaenvError:
    """Return an error that names what would work."""
    assert env.torch
    torch = f"torch {env.torch.version} (CUDA {dotted(env.cuda)})"
    beyond = next((gpu for gpu in gpus if not releases.compiles_for(env.cuda, gpu)), None)
    other_torch = (
        f"compute capability {dotted(beyond)} takes a torch for {releases.describe_span(beyond)}" if beyond else ""
    )
    if fitting := rules.suitable(env, gpus):
        hint = f"run `cudaenv optimizer --release {fitting[0]}`, the oldest release that would serve"
        hint += f"; and {other_torch}" if beyond else ""
    elif beyond:
        hint = f"no release can serve {torch} here: {other_torch}"
    else:
        hint = f"no known release ships one binary for {torch} and these GPUs: compile its source with `cudaenv build`"
    return CudaenvError(code, message, hint, cause)


def check_importable(release: str, env: Env, gpus: Sequence[Version], message: str) -> None:
    """Raise, naming what would work, if the release cannot be imported in this env whatever its binary."""
    if fault := rules.import_fault(release, env, gpus):
        raise impossible(env, gpus, message, fault.text, fault.id)


def binaries(
    target: Target, copy: Copy, present: dict[str, Path], given: Path | None, wheel: Callable[[], Path]
) -> Binaries:
    """Decide from the copy's `present` files, the user's `given` binary, and if need be the release's `wheel`."""
    env, gpus, environ = target
    known = rules.of(copy.release)

    @cache
    def fault(name: str, path: Path, origin: Copy) -> str:
        if found := accept.fault(path, known, env.cuda, gpus):
            return found.text
        if accept.is_shipped(origin, name, path):
            return ""
        shipped = (
            file for other, file in present.items() if rules.cuda_of(other) and accept.is_shipped(copy, other, file)
        )
        reference = next(shipped, None)
        return accept.foreign(path, reference) if reference else ""

    def candidates(no_cublaslt: bool) -> Iterator[tuple[str, Path, Copy]]:
        def ordered(found: dict[str, Path], origin: Copy) -> list[tuple[str, Path, Copy]]:
            kin = [name for name in found if rules.cuda_of(name)[:1] == env.cuda[:1]]
            kin.sort(
                key=lambda name: (
                    (rules.NO_CUBLASLT in name) != no_cublaslt,
                    rules.by_distance(env.cuda, rules.cuda_of(name)),
                )
            )
            return [(name, found[name], origin) for name in kin]

        yield from ordered(present, copy)
        # A whole wheel has nothing more to offer than its installed copy.
        if copy.info is None or _incomplete(copy, present):
            folder = wheel()
            yield from ordered(package.binaries(folder), package.at(folder))

    def source(no_cublaslt: bool) -> tuple[str, Path]:
        faults = []
        for name, path, origin in candidates(no_cublaslt):
            if not (found := fault(name, path, origin)):
                return name, path
            faults.append(f"{name} {found}")
        cause = faults[0] if faults else f"it ships no binary for CUDA {env.cuda[0]}"
        gpu_text = f" and compute capability {', '.join(map(dotted, sorted(set(gpus))))}" if gpus else ""
        message = f"bitsandbytes {copy.release} has no binary for CUDA {dotted(env.cuda)}{gpu_text}"
        raise impossible(env, gpus, message, cause)

    if given and (found := fault("", given, copy)):
        raise CudaenvError(
            "bad-binary", f"{given} cannot serve", "rebuild it for this env with `cudaenv build`", f"it {found}"
        )
    placements: dict[str, Path] = {}
    notes: list[str] = []
    opened = []
    for default in rules.default_names(known, env.cuda, gpus):
        override = rules.overridden(known, default, environ)
        # The override may be set in this shell alone, so the default name has to work as well.
        for name in filter(None, [override, default]):
            nearest = name if name == override else rules.opened(known, name, [*present, *placements])
            if given:
                placements[name] = given
            elif nearest in placements or (nearest in present and not fault(nearest, present[nearest], copy)):
                name = nearest
            else:
                chosen, placements[name] = source(rules.NO_CUBLASLT in default)
                notes.append(
                    f"{chosen} serves as {name}" if chosen != name else f"{name} comes from the release's wheel"
                )
                if rules.NO_CUBLASLT in chosen and rules.NO_CUBLASLT not in default:
                    notes.append("that binary has 8-bit optimizers for every GPU, but no LLM.int8() matmul")
            opened.append(name)
        if override and override in placements:
            notes.append(f"{known.variable}={environ[known.variable]} is set, and is not needed: unset it")
    for gpu in (gpu for gpu in gpus if not releases.compiles_for(env.cuda, gpu)):
        notes.append(f"torch itself needs {releases.describe_span(gpu)} for compute capability {dotted(gpu)}")
    if not gpus:
        files = {**present, **placements}
        codes = [devicecode.read(files[name]).sass for name in opened]
        notes.append(
            f"it has machine code for compute capability {', '.join(map(dotted, sorted(frozenset().union(*codes))))}"
        )
    return Binaries(opened[0], placements, list(dict.fromkeys(notes)))


def _incomplete(copy: Copy, present: dict[str, Path]) -> bool:
    """Return whether an installed copy lacks binaries that the release's wheel has, or holds altered ones."""
    assert copy.info
    entries = installed.record(copy.info, containing="/libbitsandbytes_cuda")
    listed = [entry.path.rpartition("/")[2] for entry in entries if entry.hash_]
    return len(listed) < 2 or not all(
        name in present and accept.is_shipped(copy, name, present[name]) for name in listed
    )

"""What each release of bitsandbytes does (`recipes/optimizers.toml`)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from packaging.version import InvalidVersion
from packaging.version import Version as Release

from cudaenv.errors import CudaenvError, UsageError
from cudaenv.model import recipes
from cudaenv.model.versions import Version, numbers
from cudaenv.probe.devicecode import DeviceCode
from cudaenv.probe.python import Env

NO_CUBLASLT = "_nocublaslt"
NAME = re.compile(rf"libbitsandbytes_cuda(\d\d)(\d+)({NO_CUBLASLT})?\.so")
# Stand-ins for "any GPU": one that gets the plain file and one that gets the _nocublaslt one.
ANY_GPUS: tuple[Version, ...] = ((8, 6), (7, 0))
FIRST_TRITON_DECLARING_ALL = (3, 3)


class Fault(NamedTuple):
    id: str  # as in recipes/faults.toml
    text: str


class Rules(NamedTuple):
    since: str
    runtimes: list[str]
    no_cublaslt: str
    deciding: str
    crashes: bool
    variable: str
    override: str
    digits: bool
    nearest: bool
    symbols: list[str]
    libraries: list[str]
    imports: list[str]
    triton: str
    triton_imports: list[str]
    python: str
    torch: str
    sass: dict[str, list[str]]


def parse_release(text: str) -> Release:
    try:
        return Release(text)
    except InvalidVersion:
        raise UsageError("bad-release", f"{text!r} is not a bitsandbytes release", "write it as 0.43.1") from None


@cache
def of(release: str) -> Rules:
    parsed = parse_release(release)
    parsed = Release(parsed.base_version) if parsed.is_prerelease else parsed  # 0.44.0.dev0 is nearer 0.44 than 0.43
    merged: dict[str, Any] = {}
    for rule in recipes.load("optimizers")["rule"]:
        if Release(rule["since"]) <= parsed:
            merged.update(rule)
    return Rules(**merged)


def file_name(cuda: Version, no_cublaslt: bool = False) -> str:
    return f"libbitsandbytes_cuda{cuda[0]}{cuda[1]}{NO_CUBLASLT * no_cublaslt}.so"


def cuda_of(name: str) -> Version:
    match = NAME.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else ()


def by_distance(cuda: Version, other: Version) -> tuple[bool, int]:
    """Return a sort key: the same minor, then lower ones, then higher ones."""
    return other > cuda, abs(other[1] - cuda[1])


def default_names(rules: Rules, cuda: Version, gpus: Sequence[Version]) -> list[str]:
    """Return the files that the loader may ask for without an override, the likeliest first."""
    if not gpus or rules.deciding == "last":  # CUDA's order of devices is a guess, so each is allowed for
        deciding = list(reversed(gpus)) or list(ANY_GPUS)
    else:
        deciding = [max(gpus, key=lambda gpu: f"{gpu[0]}.{gpu[1]}") if rules.deciding == "text" else max(gpus)]

    def no_cublaslt(gpu: Version) -> bool:
        return (
            gpu not in ((7, 5), (8, 0), (8, 6))
            if rules.no_cublaslt == "unlisted"
            else rules.no_cublaslt == "old" and gpu < (7, 5)
        )

    return list(dict.fromkeys(file_name(cuda, no_cublaslt(gpu)) for gpu in deciding))


def overridden(rules: Rules, name: str, environ: Mapping[str, str]) -> str:
    """Return the file that the loader asks for in place of `name` under the environment's override; else ""."""
    value = environ.get(rules.variable)
    if value is None or not (value or rules.digits):
        return ""
    if not re.fullmatch(r"\d+" if rules.digits else r"[\w.-]+", value):
        message = f"{rules.variable} is set to {value!r}, which bitsandbytes rejects"
        raise CudaenvError("bnb-override", message, f"run `unset {rules.variable}`, and remove it where it is set")
    return re.sub(rules.override, value, name, count=1)


def opened(rules: Rules, name: str, present: Iterable[str]) -> str:
    """Return the file that the loader opens when it wants `name` and has no override."""
    cuda = cuda_of(name)
    kin = [other for other in present if cuda_of(other)[:1] == cuda[:1]] if rules.nearest else []
    return min(kin, key=lambda other: by_distance(cuda, cuda_of(other)), default=name)


def import_fault(release: str, env: Env, gpus: Sequence[Version]) -> Fault | None:
    """Return why the release cannot be imported in this env, whatever its binary, if so."""
    rules = of(release)
    triton = env.distributions.get("triton")
    if env.version < numbers(rules.python):
        return Fault("bnb-unfit", f"it needs Python {rules.python} or newer")
    if env.torch and numbers(env.torch.version) < numbers(rules.torch):
        return Fault("bnb-unfit", f"it needs torch {rules.torch} or newer")
    if rules.triton and triton and numbers(triton.version) >= numbers(rules.triton):
        return Fault("bnb-triton-ops", f"it imports triton.ops, which Triton {triton.version} no longer has")
    if rules.crashes and any(gpu < (7, 5) for gpu in gpus):
        return Fault("bnb-unfit", "its loader crashes on a GPU below compute capability 7.5")
    return None


def missing_imports(release: str, env: Env) -> list[str]:
    """Return the distributions that the release imports, declared or not, and that the env lacks."""
    rules, triton = of(release), env.distributions.get("triton")
    names = list(rules.imports)
    if triton and numbers(triton.version) < FIRST_TRITON_DECLARING_ALL:
        names += rules.triton_imports
    return [name for name in names if name not in env.distributions]


def serves(release: str, cuda: Version, gpus: Sequence[Version]) -> bool:
    """Return whether the release ships one binary for this CUDA major and all these GPUs."""
    for listing in of(release).sass.get(str(cuda[0]), []):
        code = DeviceCode(frozenset(divmod(int(word), 10) for word in listing.split()), frozenset(), frozenset())
        if all(map(code.runs_on, gpus)):
            return True
    return False


def suitable(env: Env, gpus: Sequence[Version]) -> list[str]:
    """Return the releases that suit the env and serve its torch and these GPUs, oldest first."""
    releases = recipes.load("optimizers")["choice"]["releases"]
    return [name for name in releases if not import_fault(name, env, gpus) and serves(name, env.cuda, gpus)]

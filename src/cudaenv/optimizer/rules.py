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

TWIN = "_nocublaslt"
NAME = re.compile(rf"libbitsandbytes_cuda(\d\d)(\d+)({TWIN})?\.so")
# Stand-ins for "any GPU": one that gets the plain file and one that gets its twin.
ANY_GPUS: tuple[Version, ...] = ((8, 6), (7, 0))


class Rules(NamedTuple):
    since: str
    runtimes: list[str]
    twin: str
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


def file_name(cuda: Version, twin: bool = False) -> str:
    return f"libbitsandbytes_cuda{cuda[0]}{cuda[1]}{TWIN * twin}.so"


def cuda_of(name: str) -> Version:
    match = NAME.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else ()


def by_distance(cuda: Version, other: Version) -> tuple[bool, int]:
    """A sort key: the same minor, then lower ones, then higher ones."""
    return other > cuda, abs(other[1] - cuda[1])


def default_names(rules: Rules, cuda: Version, gpus: Sequence[Version]) -> list[str]:
    """The files that the loader may ask for without an override, the likeliest first."""
    if not gpus or rules.deciding == "last":  # CUDA's order of devices is a guess, so each is allowed for
        deciding = list(reversed(gpus)) or list(ANY_GPUS)
    else:
        deciding = [max(gpus, key=lambda gpu: f"{gpu[0]}.{gpu[1]}") if rules.deciding == "text" else max(gpus)]

    def twin(gpu: Version) -> bool:
        return gpu not in ((7, 5), (8, 0), (8, 6)) if rules.twin == "unlisted" else rules.twin == "old" and gpu < (7, 5)

    return list(dict.fromkeys(file_name(cuda, twin(gpu)) for gpu in deciding))


def overridden(rules: Rules, name: str, environ: Mapping[str, str]) -> str:
    """The file that the loader asks for in place of `name` under the environment's override; else ""."""
    value = environ.get(rules.variable)
    if value is None or not (value or rules.digits):
        return ""
    if not re.fullmatch(r"\d+" if rules.digits else r"[\w.-]+", value):
        message = f"{rules.variable} is set to {value!r}, which bitsandbytes rejects"
        raise CudaenvError("bnb-override", message, f"run `unset {rules.variable}`, and remove it where it is set")
    return re.sub(rules.override, value, name, count=1)


def opened(rules: Rules, name: str, present: Iterable[str]) -> str:
    """The file that the loader opens when it wants `name` and has no override."""
    cuda = cuda_of(name)
    kin = [other for other in present if cuda_of(other)[:1] == cuda[:1]] if rules.nearest else []
    return min(kin, key=lambda other: by_distance(cuda, cuda_of(other)), default=name)


def unfit(release: str, env: Env, gpus: Sequence[Version]) -> str:
    """Why the release cannot be imported in this env, whatever its binary, if so."""
    rules = of(release)
    triton = env.distributions.get("triton")
    if env.version < numbers(rules.python):
        return f"it needs Python {rules.python} or newer"
    if env.torch and numbers(env.torch.version) < numbers(rules.torch):
        return f"it needs torch {rules.torch} or newer"
    if rules.triton and triton and numbers(triton.version) >= numbers(rules.triton):
        return f"it imports triton.ops, which Triton {triton.version} no longer has"
    if rules.crashes and any(gpu < (7, 5) for gpu in gpus):
        return "its loader crashes on a GPU below compute capability 7.5"
    return ""


def serves(release: str, cuda: Version, gpus: Sequence[Version]) -> bool:
    """Whether the release ships one binary for this CUDA major and all these GPUs."""
    for listing in of(release).sass.get(str(cuda[0]), []):
        code = DeviceCode(frozenset(divmod(int(word), 10) for word in listing.split()), frozenset(), frozenset())
        if all(map(code.runs_on, gpus)):
            return True
    return False


def suitable(env: Env, gpus: Sequence[Version]) -> list[str]:
    """The releases that suit the env and serve its torch and these GPUs, oldest first."""
    releases = recipes.load("optimizers")["choice"]["releases"]
    return [name for name in releases if not unfit(name, env, gpus) and serves(name, env.cuda, gpus)]

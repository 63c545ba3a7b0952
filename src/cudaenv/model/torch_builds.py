"""The builds of torch that exist, and the releases of its companions for each (`recipes/torch.toml`)."""

from __future__ import annotations

from typing import NamedTuple

from cudaenv.model import recipes
from cudaenv.model.versions import Version, dotted, numbers

FIRST_FOR_NUMPY_2 = (2, 3)


class TorchBuild(NamedTuple):
    release: Version
    cuda: Version
    architectures: frozenset[Version]
    pythons: tuple[Version, Version]  # the oldest and the newest
    glibc: Version

    @property
    def tag(self) -> str:
        """The name of its index at PyTorch, such as cu118; empty if the default index has it."""
        return "" if self.cuda == default_cuda(self.release) else f"cu{self.cuda[0]}{self.cuda[1]}"

    @property
    def version(self) -> str:
        return dotted(self.release) + (f"+{self.tag}" if self.tag else "")

    @property
    def title(self) -> str:
        return f"torch {dotted(self.release)} for CUDA {dotted(self.cuda)}"


def default_cuda(release: Version) -> Version:
    """Return the CUDA of the default index's wheel."""
    table = recipes.load("torch")["pypi"]["torch"]
    return numbers(table[max((first for first in table if numbers(first) <= release), key=numbers)])


def releases() -> list[Version]:
    table = recipes.load("torch")["releases"]
    return [(*numbers(minor), patch) for minor, entry in table.items() for patch in range(entry["patches"])]


def of_release(release: Version) -> list[TorchBuild]:
    """Return a release's builds. One that the data lacks has those of the nearest before it."""
    data = recipes.load("torch")
    earlier = [minor for minor in data["releases"] if numbers(minor) <= release]
    if not earlier:
        return []
    entry = data["releases"][earlier[-1]]
    oldest, newest = map(numbers, entry["python"])
    pythons = oldest, newest if numbers(earlier[-1]) == release[:2] else (3, 99)
    return [
        TorchBuild(
            release,
            numbers(cuda),
            frozenset(map(numbers, data["architectures"][name].split())),
            pythons,
            numbers(entry["glibc"]),
        )
        for cuda, name in entry["cuda"].items()
    ]


def day_of_later(release: Version, minors: int) -> str:
    """Return the day on which the torch came out that is this many minors later; empty if none has."""
    later = [entry["day"] for minor, entry in recipes.load("torch")["releases"].items() if numbers(minor) > release[:2]]
    return str(later[minors - 1]) if minors <= len(later) else ""


def companions() -> list[str]:
    return list(recipes.load("torch")["companions"])


def companion_specifier(name: str, torch: Version, is_exact: bool) -> str:
    """Return which releases of a companion go with this torch, such as "==0.20.1"; empty if none is known.

    `is_exact` rules out local versions, such as a +cpu build in a folder of wheels beside the default index.
    """
    table: dict[str, str] = recipes.load("torch")["companions"].get(name, {})
    for first, release in table.items():
        if release.startswith(">=") and numbers(first) <= torch:
            return release
    return ("===" if is_exact else "==") + table[dotted(torch)] if dotted(torch) in table else ""

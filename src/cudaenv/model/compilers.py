"""What is known of the compilers that nvcc and torch accept (`recipes/compilers.toml`)."""

from __future__ import annotations

from typing import NamedTuple

from cudaenv.model import recipes, releases
from cudaenv.model.versions import Version, numbers


class GccRange(NamedTuple):
    """Major versions of GCC, with both ends included."""

    oldest: int
    newest: int

    def holds(self, major: int | None) -> bool:
        return major is not None and self.oldest <= major <= self.newest

    def at_most(self, major: int | None) -> GccRange:
        """Return the range without what is newer than `major`. Its oldest version always stays."""
        return self if major is None else GccRange(self.oldest, max(self.oldest, min(self.newest, major)))

    def __str__(self) -> str:
        return f"GCC {self.oldest}" + (f" to {self.newest}" if self.newest > self.oldest else "")


def _is_within(version: Version, ends: list[str]) -> bool:
    first, *last = map(numbers, ends)
    return first <= version[:2] <= (last[0] if last else version[:2])


def gcc_range(cuda: Version, torch: Version | None) -> GccRange:
    """Return the GCCs that suit this nvcc and this torch. An empty `torch` means no torch, and None means any."""
    data = recipes.load("compilers")
    oldest, newest = data["oldest_gcc"], releases.facts(cuda)["gcc"]
    for rule in data["torch"]:
        if _is_within(cuda, rule["cuda"]) and (torch is None or _is_within(torch, rule["torch"])):
            oldest, newest = max(oldest, rule.get("oldest_gcc", oldest)), min(newest, rule.get("newest_gcc", newest))
    return GccRange(oldest, newest)


def torch_checks_cxx(cuda: Version, torch: Version) -> bool:
    rules = recipes.load("compilers")["checks_cxx"]
    return any(_is_within(cuda, rule["cuda"]) and _is_within(torch, rule["torch"]) for rule in rules)


def newest_gcc_for(libstdcxx: Version) -> int | None:
    """Return the newest GCC whose code runs on this libstdc++, such as (6, 0, 30); None if that is unknown."""
    table = recipes.load("compilers")["libstdcxx"]
    return max((int(gcc) for gcc, needed in table.items() if (6, 0, needed) <= libstdcxx), default=None)


def clashing_functions(cuda: Version) -> list[str]:
    """Return the functions that this release's headers and a new glibc's declare differently."""
    clash = recipes.load("compilers")["math_clash"]
    return list(clash["functions"]) if cuda < numbers(clash["before"]) else []

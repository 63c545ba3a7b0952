"""What is known of CUDA's releases: drivers, compilers and GPUs (`recipes/toolkits.toml`)."""

from __future__ import annotations

from typing import Any

from cudaenv.errors import CudaenvError
from cudaenv.model import recipes
from cudaenv.model.versions import Version, dotted, numbers


def known() -> list[Version]:
    """Return every known minor release, oldest first."""
    return sorted(map(numbers, recipes.load("toolkits")["release"]))


def check_exists(version: Version) -> None:
    """Refuse a version that cannot exist. One newer than our data may, and is left for the channel to answer."""
    minors = known()
    if version[:2] > minors[-1] or any(minor[: len(version)] == version[:2] for minor in minors):
        return
    near = [minor for minor in minors if minor[0] == version[0]] or minors
    raise CudaenvError(
        "unknown-version",
        f"there is no CUDA {dotted(version)} to install",
        f"choose one of {', '.join(map(dotted, near))}",
    )


def facts(minor: Version) -> dict[str, Any]:
    nearest = max((release for release in known() if release <= minor[:2]), default=known()[0])
    return dict(recipes.load("toolkits")["release"][dotted(nearest)])


def major_facts(major: int) -> dict[str, str]:
    table = recipes.load("toolkits")["major"]
    return dict(table[str(max((int(key) for key in table if int(key) <= major), default=11))])


def driver_runs(driver: Version, major: int) -> bool:
    """Return whether the driver runs programs of this CUDA major. A bare branch (535) counts as any driver of it."""
    return driver >= numbers(major_facts(major)["driver"])[: len(driver)]


def newest_major(driver: Version) -> int | None:
    return max((minor[0] for minor in known() if driver_runs(driver, minor[0])), default=None)


def span(gpu: Version) -> tuple[Version, Version | None]:
    """Return the first and last releases that compile for a GPU. One newer than our data needs the newest release."""
    table = {numbers(key): value for key, value in recipes.load("toolkits")["capability"].items()}
    if gpu < min(table):
        return (5, 0), (10, 2)
    first, *last = map(numbers, table.get(gpu, [dotted(known()[-1])]))
    return first, last[0] if last else None


def first_driver(gpu: Version) -> int:
    """Return the first driver branch that knows a GPU; 0 if that is not known."""
    table = recipes.load("toolkits")["first_driver"]
    return int(table.get(dotted(gpu), 0))


def compiles_for(minor: Version, gpu: Version) -> bool:
    first, last = span(gpu)
    return first <= minor[:2] <= (last or minor[:2])


def describe_span(gpu: Version) -> str:
    first, last = span(gpu)
    return f"CUDA {dotted(last)} or older" if last else f"CUDA {dotted(first)} or newer"

"""The parts of a toolkit (`recipes/parts.toml`), by the names that users give and by their files."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import NamedTuple

from cudaenv.errors import UsageError
from cudaenv.model import libraries, recipes
from cudaenv.model.versions import Version, dotted

ALL_STATIC = "static"
DEV, STATIC = "-dev", "-static"


class Part(NamedTuple):
    base: str  # its table in the data: "cublas"
    suffix: str  # "", DEV or STATIC
    packages: tuple[str, ...]  # alternatives, best first
    beside: tuple[tuple[str, ...], ...]
    needs: tuple[str, ...]
    traits: frozenset[str]

    @property
    def name(self) -> str:
        return self.base + self.suffix


def _alternatives(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


@cache
def known() -> dict[str, Part]:
    """Return every part by its name."""
    found = {}
    for base, entry in recipes.load("parts")["part"].items():
        traits, packages = frozenset(entry.get("is", ())), _alternatives(entry.get("package", []))
        beside = tuple(map(_alternatives, entry.get("beside", ())))
        for suffix, exists in (("", True), (DEV, "library" in traits), (STATIC, "static" in traits)):
            if exists:
                found[base + suffix] = Part(base, suffix, packages, beside, tuple(entry.get("needs", ())), traits)
    return found


@cache
def _spellings() -> dict[str, str]:
    """Return each part's name by every word that is accepted for it."""
    data = recipes.load("parts")["part"]
    return {
        word + part.suffix: name
        for name, part in known().items()
        for word in (part.base, *part.packages[:1], *data[part.base].get("aliases", ()))
    }


def of_package(package: str) -> Part | None:
    return known().get(_spellings().get(package, ""))


@lru_cache(maxsize=1024)  # a log may repeat one name many times
def _matching(key: str, text: str) -> str:
    data = recipes.load("parts")["part"]
    found = (base for base in data if any(re.fullmatch(p, text, re.IGNORECASE) for p in data[base].get(key, ())))
    return next(found, "")


def of_header(path: str) -> Part | None:
    """Return the part that holds what `#include` names."""
    return known().get(_matching("headers", path))


def of_library(name: str) -> Part | None:
    """Return the part that holds what `-l` names: cublas, cublas_static, or a file as in -l:libcublas.so."""
    if file := re.fullmatch(r"(?::|.*/)?lib(.+?)\.(a|so[.\d]*)", name):
        name = file[1]
    return known().get(_matching("libraries", name)) or known().get(_matching("archives", name) + STATIC)


def name_for(word: str, version: Version) -> str:
    """Return the spec that a lower-case name or file stands for.

    What a soname stands for depends on the toolkit, so without a `version` it stays as it is.
    """
    if re.fullmatch(r"lib.+\.so(\.\d+)+", word):
        return _of_soname(word, version)
    if name := _spellings().get(word) or _spellings().get(word.replace("_", "-")):
        return name
    if part := of_header(word) or (of_library(word) if word.startswith("lib") else None):
        return part.name + DEV if part.name + DEV in known() else part.name
    import difflib

    near = difflib.get_close_matches(word, _spellings(), 1, 0.75)
    listed = ", ".join(sorted(name for name, part in known().items() if not part.suffix))
    hint = f"choose from {listed}; a library also has NAME-dev and most have NAME-static"
    raise UsageError(
        "bad-extra",
        f"{word!r} is not a part of CUDA",
        f"did you mean {_spellings()[near[0]]!r}? Else {hint}" if near else hint,
    )


def _of_soname(word: str, version: Version) -> str:
    major = version[0] if version else 0
    table = libraries.known(major)
    library = next((library for soname, library in table.items() if soname.lower() == word), None)
    part = of_package(library.package) if library else of_library(word)
    if not part:
        raise UsageError("bad-extra", f"{word!r} is not a library of CUDA", "name a soname such as libcublas.so.12")
    if not version:
        return library.soname if library else word
    if library and part.name == "cudnn":
        return f"cudnn={word.rpartition('.')[2]}"
    plain = word.partition(".so")[0] + ".so"
    own = [soname for soname, other in table.items() if other.plain.lower() == plain and major in other.majors]
    own = [soname for soname in own if soname.endswith(f".so.{dotted(version[:2])}")] or own
    if library and library.soname in own:
        return part.name
    message = f"{library.soname if library else word} is not a library of CUDA {dotted(version[:2])}"
    cause = f"this release has {' and '.join(own)}" if own else ""
    if library and major not in library.majors:
        other = max(library.majors)
        hint = f"it belongs to CUDA {other}: add that toolkit with `cudaenv add {other} --with {part.name}`"
        raise UsageError("bad-extra", message, hint, cause)
    raise UsageError("bad-extra", message, f"for this release's own, use --with {part.name}", cause)

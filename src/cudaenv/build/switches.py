"""The conventional switches that make a build compile for CUDA on a machine without a GPU."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from cudaenv.build import systems
from cudaenv.model import recipes

CMAKE_OPTION = r"(?i)\boption\s*\(\s*(\w+)"


def _is_switch(name: str) -> bool:
    rules = recipes.load("building")["switches"]
    is_named = any(re.fullmatch(rf"(\w+_)?({pattern})", name) for pattern in rules["named"])
    return is_named and not set(name.split("_")) & set(rules["unless"])


def variables(source: Path, system: str) -> dict[str, str]:
    """Return the switches that the build may read as variables, each with its word for "on"."""
    rules, text = recipes.load("building")["switches"], systems.text_of(source, system)
    if system == "pip":  # setup.py often leaves this to a module beside it
        text += "\n".join(path.read_text(errors="replace") for path in sorted(source.glob("*.py")) if path.is_file())
    reading = {"cmake": r"ENV\{(\w+)\}", "make": r"\$[({](\w+)[)}]|ifn?def\s+(\w+)", "pip": r"""["'](\w+)["']"""}
    names = {match[1] or match[2] for match in re.finditer(reading[system], text)}
    on_words = {**rules["values"], **{word: word for word in rules["values"].values()}}
    quote = "[\"']" if system == "pip" else r"\b"
    found = {}
    for name in sorted({*rules["always"], *filter(_is_switch, names)}):
        rest = " ".join(re.findall(rf"{quote}{name}{quote}(.*)", text))
        words = [word for word in re.findall(rf"{quote}(\w+){quote}", rest) if word in on_words]
        words.sort(key=lambda word: on_words[word] != word)  # what it is compared with, before its default
        found[name] = on_words[words[0]] if words else "1"
    return found


def own_settings(source: Path, system: str) -> list[str]:
    """Return the project's variables or CMake options about CUDA, other than those that cudaenv turns on."""
    reading = {
        "cmake": CMAKE_OPTION,
        "make": r"(?m)^(\w+)\s*\?=",
        "pip": r"""(?:getenv|environ(?:\.get)?)\s*[(\[]\s*["'](\w+)""",
    }
    names = dict.fromkeys(re.findall(reading[system], systems.text_of(source, system)))
    about_cuda = (name for name in names if re.search("CUDA|GPU", name) and not re.search("HOME|PATH|ARCH", name))
    return [name for name in about_cuda if not _is_switch(name)]


def cmake_options(source: Path, environ: Mapping[str, str]) -> list[str]:
    """Return the options that turn on CMake's switches. They go first, so that the user's own options win."""
    names = re.findall(CMAKE_OPTION, systems.text_of(source, "cmake"))
    return [f"-D{name}={environ.get(name, 'ON')}" for name in dict.fromkeys(names) if _is_switch(name)]

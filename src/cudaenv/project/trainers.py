"""The trainer whose checkout a folder is (`recipes/trainers.toml`), and the versions that it pins."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cudaenv.model import recipes
from cudaenv.model.versions import Version, parse_cuda


def identify(folder: Path) -> dict[str, Any]:
    trainers: list[dict[str, Any]] = recipes.load("trainers")["trainer"]
    return next(trainer for trainer in trainers if all((folder / mark).exists() for mark in trainer["marks"]))


def _lines(path: Path) -> list[str]:
    """Return the file's lines without comments."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if os.path.isfile(path) else ""
    return [re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines()]


def moved_envs(folder: Path) -> list[Path]:
    """Return where the user has told the trainer to keep its env. A settings file is read, never run."""
    trainer = identify(folder)
    values = {name: os.environ.get(name, "") for name in trainer.get("variables", [])}
    for line in _lines(folder / trainer["settings"]) if "settings" in trainer else []:
        if (match := re.fullmatch(r"""\s*(?:export\s+)?(\w+)=(["']?)(.*)\2\s*""", line)) and match[1] in values:
            values[match[1]] = os.path.expandvars(match[3])
    return [folder / os.path.expanduser(value) for value in values.values() if value]


def _applies(line: str) -> bool:
    """Return whether no marker keeps this line off our platform."""
    marker = line.partition(";")[2].strip().rstrip(",")
    if not re.search("platform|os_name", marker):
        return True
    from packaging.markers import InvalidMarker, Marker

    for text in (marker, marker[:-1]):  # in pyproject.toml, the closing quote follows
        with suppress(InvalidMarker):
            return Marker(text).evaluate()
    return True


def _pin_lines(folder: Path) -> Iterator[str]:
    return filter(_applies, (line for name in identify(folder)["pins"] for line in _lines(folder / name)))


def optimizer_pin(folder: Path) -> str:
    """Return the project's version specifier for bitsandbytes, if it has one."""
    clause = r"(?:==|>=|<=|~=|!=|<|>)\s*\d+(?:\.\d+)*(?:\.\*|\.post\d+)?"
    pattern = re.compile(rf"(?<![\w/-])bitsandbytes\s*(?:\[\w*\]\s*)?({clause}(?:\s*,\s*{clause})*)", re.IGNORECASE)
    return next((re.sub(r"\s", "", match[1]) for line in _pin_lines(folder) if (match := pattern.search(line))), "")


def cuda_pin(folder: Path) -> Version:
    """Return the CUDA of the torch build that the project asks for, by its +cu118 tag or its index's address."""
    lines = list(_pin_lines(folder))
    for pattern in (r"(?<![\w-])torch\s*==\s*[\d.]+\+(cu1\d{2,3})\b", r"/whl/(cu1\d{2,3})\b"):
        for line in lines:
            if match := re.search(pattern, line, re.IGNORECASE):
                return parse_cuda(match[1])
    return ()


def files_read(folder: Path) -> list[Path]:
    """Return every file whose presence or content can change the answers above."""
    trainers = recipes.load("trainers")["trainer"]
    return [folder / name for name in sorted({name for entry in trainers for name in entry["marks"] + entry["pins"]})]

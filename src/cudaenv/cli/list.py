"""`cudaenv list`"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from cudaenv.cli.outcome import short
from cudaenv.cli.output import Output, columns
from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Toolkit
from cudaenv.model.versions import dotted, driver_text, numbers
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    if arguments.available:
        _available(arguments, output)
    elif arguments.all:
        _everywhere(output)
    else:
        prefix = locate.find(arguments.prefix)
        found = _describe(prefix, prefix.read()["toolkits"], prefix.current())
        empty = [f"{short(str(prefix))} holds no toolkit; `cudaenv add VERSION` installs one"]
        output.answer(found, *(_table(found) if found["toolkits"] else empty))
    return 0


def _describe(prefix: Prefix, toolkits: dict[str, Toolkit], current: str | None) -> dict[str, Any]:
    listed = [
        {
            "cuda": minor,
            **{
                key: value
                for key, value in toolkits[minor].items()
                if key in ("version", "profile", "source", "extras")
            },
            "current": minor == current,
            "nvcc": (prefix.view(minor) / "bin/nvcc").exists(),
            "path": str(prefix.view(minor)),
        }
        for minor in sorted(toolkits, key=numbers)
    ]
    return {"prefix": str(prefix), "current": current, "toolkits": listed}


def _table(found: dict[str, Any]) -> list[str]:
    rows: list[tuple[str, ...]] = [("  CUDA", "profile", "nvcc", "source", "extras")]
    for held in found["toolkits"]:
        name = f"{'*' if held['current'] else ' '} {held['version']}"
        rows.append(
            (
                name,
                held["profile"],
                "yes" if held["nvcc"] else "no",
                held["source"] or "-",
                " ".join(held["extras"]) or "-",
            )
        )
    return columns(rows)


def _everywhere(output: Output) -> None:
    from cudaenv.project import remembered

    prefixes, lines = [], []
    for record in sorted(remembered.everything(), key=lambda record: record["prefix"]):
        prefix = Prefix(record["prefix"])
        try:
            held = prefix.read()["toolkits"]
        except (CudaenvError, OSError):
            held = {}
        found = _describe(prefix, held or record["toolkits"], prefix.current() if held else record["current"])
        prefixes.append({**found, "present": bool(held)})
        lines += [f"{prefix}{'' if held else '  (gone; `cudaenv sync` restores it)'}", *_table(found)[1:]]
    output.answer({"prefixes": prefixes}, *lines or ["cudaenv has not been used on any prefix yet"])


def _available(arguments: Namespace, output: Output) -> None:
    from cudaenv.manage import choose
    from cudaenv.model import releases
    from cudaenv.probe import machine
    from cudaenv.toolkit import labels

    target = machine.target(arguments.gpu, arguments.driver)
    known = bool(target.driver or target.gpus)
    listed = []
    rows: list[tuple[str, ...]] = [("CUDA", "newest label", "driver", "GCC", "on the target" * known)]
    for minor in reversed(releases.known()):
        facts, patches, drawback = releases.facts(minor), labels.known_patches(minor), choose.drawback(minor, target)
        label, driver = dotted((*minor, patches - 1)) if patches else None, releases.major_facts(minor[0])["driver"]
        suits = not drawback or drawback.startswith("runs") if known else None
        listed.append(
            {
                "cuda": dotted(minor),
                "label": label,
                "driver": driver,
                "gcc": facts["gcc"],
                "suits": suits,
                "note": drawback,
            }
        )
        rows.append((dotted(minor), label or "none", f"{driver}+", f"<={facts['gcc']}", drawback or "suits" * known))
    gpus = list(map(dotted, target.capabilities))
    footer = [] if known else ["No GPU here, so suitability is not checked; --gpu and --driver describe a machine."]
    output.answer(
        {"driver": driver_text(target.driver) or None, "gpus": gpus, "available": listed}, *columns(rows), *footer
    )

"""`cudaenv list`"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from cudaenv.cli.outcome import short
from cudaenv.cli.output import Output, columns
from cudaenv.cli.selected import recovered_prefix
from cudaenv.errors import CudaenvError
from cudaenv.journal import history
from cudaenv.model.desired import Toolkit
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import dotted, driver_text, numbers
from cudaenv.system.files import human_size


def main(arguments: Namespace, output: Output) -> int:
    if arguments.available:
        _available(arguments, output)
    elif arguments.all:
        _everywhere(output)
    else:
        _one_prefix(recovered_prefix(arguments), output)
    return 0


def _one_prefix(prefix: Prefix, output: Output) -> None:
    state, (count, size) = prefix.read(check=False), history.usage(prefix)
    found = _describe(prefix, state["toolkits"], state["selected"] or None)
    lines = [f"{short(str(prefix))} holds no toolkit; `cudaenv add VERSION` installs one"]
    lines = _table(found) if found["toolkits"] else lines
    if count:
        lines.append(f"Kept for `cudaenv undo`: {count} {'changes' if count > 1 else 'change'}, {human_size(size)}")
    output.answer({**found, "undo": {"changes": count, "bytes": size}}, *lines)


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
        found = _describe(prefix, held or record["toolkits"], prefix.selected() if held else record["selected"])
        prefixes.append({**found, "present": bool(held)})
        lines += [f"{prefix}{'' if held else '  (gone; `cudaenv sync` restores it)'}", *_table(found)[1:]]
    output.answer({"prefixes": prefixes}, *lines or ["cudaenv has not been used on any prefix yet"])


def _available(arguments: Namespace, output: Output) -> None:
    from cudaenv.model import releases
    from cudaenv.planning import versions
    from cudaenv.probe import machine
    from cudaenv.toolkit import labels

    target = machine.target(arguments.gpu, arguments.driver)
    known = bool(target.driver or target.gpus)
    listed = []
    rows: list[tuple[str, ...]] = [("CUDA", "newest label", "driver", "GCC", "on the target" if known else "")]
    for minor in reversed(releases.known()):
        facts, patches = releases.facts(minor), labels.known_patches(minor)
        fit, drawback = versions.fit(minor, target)
        label, driver = dotted((*minor, patches - 1)) if patches else None, releases.major_facts(minor[0])["driver"]
        suits = fit <= versions.Fit.OLD_FOR_PTX if known else None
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
        rows.append(
            (dotted(minor), label or "none", f"{driver}+", f"<={facts['gcc']}", drawback or ("suits" if known else ""))
        )
    gpus = list(map(dotted, target.capabilities))
    footer = [] if known else ["No GPU here, so suitability is not checked; --gpu and --driver describe a machine."]
    output.answer(
        {"driver": driver_text(target.driver) or None, "gpus": gpus, "available": listed}, *columns(rows), *footer
    )

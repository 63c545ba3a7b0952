"""`cudaenv torch`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli import build_failure, changing, outcome
from cudaenv.cli.output import Output, columns
from cudaenv.errors import BuildError
from cudaenv.manage import torch
from cudaenv.model.desired import parse_channel
from cudaenv.planning.torch_choice import parse_wish
from cudaenv.project import locate
from cudaenv.system.files import human_size


def main(arguments: Namespace, output: Output) -> int:
    wish, channel = parse_wish(arguments.version, arguments.cuda), parse_channel(arguments.channel)
    try:
        with changing.opened(locate.find(arguments.prefix), arguments) as (journal, snapshot, client):
            done = torch.change(journal, snapshot, client, wish, channel, arguments.allow_broken)
    except BuildError as error:
        return build_failure.show(error, output)
    output.answer(done, *_lines(done), *done["notes"])
    return 0


def _lines(done: torch.TorchOutcome) -> list[str]:
    title, where = f"torch {done['torch']} (CUDA {done['cuda']})", outcome.short(done["prefix"])
    if not done["changed"]:
        return [f"{title} is already in {where}, and can stay; `cudaenv doctor` checks the packages around it"]
    rows: list[tuple[str, ...]] = [("  package", "old", "new", "size", "why")]
    for package in done["packages"]:
        size = human_size(package["size"]) if package["size"] else "?" if package["new"] else ""
        rows.append((f"  {package['name']}", package["old"] or "-", package["new"] or "-", size, package["reason"]))
    if done["dry_run"]:
        total = f"{human_size(done['download_bytes'])} to download, less what the installer's cache has"
        return [
            f"Would install {title} in {where}",
            *columns(rows),
            total,
            *outcome.plan_lines(done["actions"], [], True),
        ]
    return [
        f"Installed {title} in {where}",
        *columns([(*row[:3], row[4]) for row in rows]),
        *(f"Checked: {check}" for check in done["checks"]),
        *outcome.plan_lines(done["actions"], done["removals"], False),
    ]

"""`cudaenv build`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli import outcome
from cudaenv.cli.output import Output
from cudaenv.errors import CudaenvError
from cudaenv.manage import build
from cudaenv.model import wants
from cudaenv.model.state import Build
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    wanted = Build(source=arguments.source, system=arguments.system, options=arguments.rest)
    channel, flags = wants.parse_channel(arguments.channel), outcome.flags(arguments)
    built = build.build(locate.find(arguments.prefix), wanted, channel, flags, rebuild=arguments.rebuild)
    verb = "Would build" if flags.dry_run else "Took from the cache" if built["cached"] else "Built"
    lines = [
        f"{verb} {built['source']} with {built['system']} for CUDA {built['cuda']}, GPUs {', '.join(built['gpus'])}"
    ]
    if flags.dry_run:
        lines += outcome.lines(built["toolkit"]) if built["toolkit"] and built["toolkit"]["packages"] else []
    lines += [f"  installed {name}" for name in built["wheels"]]
    lines += [f"  library {outcome.short(path)}" for path in built["libraries"]]
    optimizer = built["optimizer"]
    if optimizer and optimizer["error"]:
        raise CudaenvError(**optimizer["error"])
    if optimizer:
        lines += [
            f"  bitsandbytes {optimizer['release']} loads it as {optimizer['binary']}",
            *(f"  {note}" for note in optimizer["notes"]),
        ]
    output.answer(built, *lines)
    return 0

"""`cudaenv build`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli import build_failure, changing, outcome
from cudaenv.cli.output import Output
from cudaenv.errors import BuildError
from cudaenv.manage import build
from cudaenv.model.desired import Build, parse_channel
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    wanted = Build(source=arguments.source, system=arguments.system, options=arguments.rest)
    channel, dry_run = parse_channel(arguments.channel), arguments.dry_run
    try:
        with changing.opened(locate.find(arguments.prefix), arguments) as (journal, snapshot, client):
            built = build.build(journal, snapshot, client, wanted, channel, arguments.rebuild)
    except BuildError as error:
        return build_failure.show(error, output)
    verb = "Would build" if dry_run else "Reused the build of" if built["cached"] else "Built"
    gpus = ", ".join(built["gpus"])
    lines = [f"{verb} {built['source']} with {built['system']} for CUDA {built['cuda']}, GPUs {gpus}"]
    if dry_run:
        lines += outcome.toolkit_lines(built["toolkit"]) if built["toolkit"] else []
    else:
        lines += [f"  installed {name}" for name in built["wheels"]]
        lines += [f"  library {outcome.short(path)}" for path in built["libraries"]]
        if optimizer := built["optimizer"]:
            lines.append(f"  bitsandbytes {optimizer['release']} loads it as {optimizer['binary']}")
            lines += outcome.listed(optimizer["notes"])
    output.answer(built, *lines, *outcome.plan_lines(built["actions"], built["removals"], dry_run))
    return 0

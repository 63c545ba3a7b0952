"""`cudaenv add`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli import outcome
from cudaenv.cli.output import Output
from cudaenv.manage import stamp
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    prefix = locate.find(arguments.prefix)
    asked = [
        getattr(arguments, name)
        for name in ("version", "profile", "extras", "channel", "no_optimizer", "gpu", "driver")
    ]
    if not arguments.dry_run and (earlier := stamp.recall(prefix, asked)):
        return outcome.show(earlier, output)

    from cudaenv.manage import add
    from cudaenv.manage.wanted import Options
    from cudaenv.model import versions, wants
    from cudaenv.optimizer.repair import Wish

    options = Options(
        version=versions.parse_cuda(arguments.version) if arguments.version is not None else (),
        profile=arguments.profile or "",
        extras=wants.parse_extras(arguments.extras),
        channel=wants.parse_channel(arguments.channel),
        optimizer=None if arguments.no_optimizer else Wish(),
    )
    done = add.add(prefix, options, outcome.flags(arguments))
    optimizer = done["optimizer"]
    if not arguments.dry_run and not optimizer["error"]:
        settled = {**optimizer, "steps": [], "status": optimizer["status"].replace("repaired", "ready")}
        nothing = {"changed": False, "packages": [], "download_bytes": 0, "disk_bytes": 0, "checks": []}
        stamp.keep(prefix, asked, {**done, **nothing, "optimizer": settled})
    return outcome.show(done, output)

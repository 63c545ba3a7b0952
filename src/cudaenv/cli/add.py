"""`cudaenv add`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli import outcome
from cudaenv.cli.output import Output
from cudaenv.manage import stamp
from cudaenv.project import locate

OPTIONS = ("version", "profile", "extras", "channel", "no_optimizer", "gpu", "driver")


def main(arguments: Namespace, output: Output) -> int:
    prefix, asked = locate.find(arguments.prefix), [getattr(arguments, name) for name in OPTIONS]
    if not arguments.dry_run and (earlier := stamp.recall(prefix, asked)):
        return outcome.show(earlier, output)

    from cudaenv.cli import changing
    from cudaenv.model import desired, releases, versions

    version = versions.parse_cuda(arguments.version) if arguments.version is not None else ()
    if version:
        releases.check_exists(version)
    extras, channel = desired.parse_extras(arguments.extras), desired.parse_channel(arguments.channel)
    given = desired.unresolved(version, arguments.profile or "", extras, channel)
    with changing.opened(prefix, arguments) as (journal, snapshot, client):
        if not snapshot.state["toolkits"] and arguments.profile != "needed":
            client.warm_up()  # libmamba loads while the planners do
        from cudaenv.manage import add, supply
        from cudaenv.planning import torch_choice

        if unfit := torch_choice.fault(snapshot.env, snapshot.machine):
            if unfit.code == "driver-too-old" and snapshot.env and version[:1] in ((), snapshot.env.cuda[:1]):
                raise unfit  # that CUDA would be refused too
            output.warn(f"{unfit.message}, and no toolkit changes that")
        read = stamp.inputs(snapshot, names_minor=len(version) > 1)
        if supply.names_only_files(given):
            done = supply.add_files(journal, snapshot, client, given)
        else:
            done = add.add(journal, snapshot, client, given, with_optimizer=not arguments.no_optimizer)
            done = supply.with_second_cudnn(journal, snapshot, client, channel, done)
        if not arguments.dry_run and not (unfit or outcome.error_of(done)):
            journal.commit()
            after = snapshot.renewed() if done["optimizer"]["steps"] else snapshot
            stamp.keep(after, asked, outcome.when_repeated(done), read)
    return outcome.show(done, output, unfit)

"""`cudaenv sync`"""

from __future__ import annotations

import os
import shlex
import sys
from argparse import Namespace

from cudaenv.cli import changing, outcome
from cudaenv.cli.output import Output
from cudaenv.errors import BuildError, CudaenvError
from cudaenv.manage import sync
from cudaenv.model.desired import Build
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import locate
from cudaenv.system.secrets import hide


def main(arguments: Namespace, output: Output) -> int:
    try:
        return _sync(arguments, output)
    except BuildError as error:
        from cudaenv.cli import build_failure

        return build_failure.show(error, output)


def _sync(arguments: Namespace, output: Output) -> int:
    with changing.opened(locate.find(arguments.prefix), arguments) as (journal, snapshot, client):
        done, builds = sync.sync(journal, snapshot, client, arguments.locked, arguments.prefix is not None)
        for wanted in builds:
            from cudaenv.build import approvals
            from cudaenv.manage import build

            is_approved = arguments.allow_builds or approvals.given(snapshot, wanted)
            typed = _as_typed(snapshot, wanted)
            if arguments.dry_run and (done["packages"] or not is_approved):  # its results cannot be known yet
                done["actions"].append(f"build {typed}, and install the results in place of earlier ones")
                done["changed"] = True
                continue
            if not (is_approved or _ask(typed, output)):
                journal.commit()
                output.note("\n".join(outcome.lines(done)))
                hint = "if you trust it, run `cudaenv sync --allow-builds`"
                raise CudaenvError(
                    "build-not-approved", "the toolkits are in place, but the build was not approved", hint
                )
            after = Snapshot(snapshot.prefix, arguments.gpu, arguments.driver)
            built = build.build(journal, after, client, wanted, remember=False)
            done["changed"] |= built["changed"]
            done["optimizer"] = built["optimizer"] or done["optimizer"]
            done["actions"] += built["actions"]
            done["removals"] += built["removals"]
            if not arguments.dry_run:
                approvals.give(snapshot, wanted)
                output.note(f"{'Built' if not built['cached'] else 'From the cache:'} {typed}")
    return outcome.show(done, output)


def _as_typed(snapshot: Snapshot, build: Build) -> str:
    """Return the words of `cudaenv build` that make this build from the working folder."""
    from cudaenv.probe import build_sources

    source = build["source"]
    if snapshot.folder != snapshot.working_folder and not source.startswith(("/", "~")):
        path = build_sources.path_of(source, snapshot.folder)
        source = os.path.relpath(path) if path else source
    words = [source, *(["--system", build["system"]] if build["system"] else [])]
    text = hide(shlex.join([*words, "--", *build["options"]] if build["options"] else words))
    return text if text.isprintable() else ascii(text)  # what is approved must be what is seen


def _ask(typed: str, output: Output) -> bool:
    """Return whether the user agrees to the build. A cloned project's file can ask for any code to be run."""
    output.notice(f"This project asks to build, which runs code from it:\n  cudaenv build {typed}")
    if not sys.stdin.isatty():
        return False
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")

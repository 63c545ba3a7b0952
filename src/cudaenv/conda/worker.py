"""The only module that imports libmambapy. It runs as a child and answers one JSON request per line.

libmamba holds the GIL for a whole transaction and can crash on a signal or at exit, hence the separate process.
Its Python need not be ours, so this file imports nothing of cudaenv.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import libmambapy as mamba

solver, libsolv, specs = mamba.solver, mamba.solver.libsolv, mamba.specs
PR_SET_PDEATHSIG = 1
PINS = "cudaenv-pins"


class Worker:
    def __init__(self) -> None:
        self.context = mamba.Context(mamba.ContextOptions(enable_logging=False, enable_signal_handling=False))
        self.context.output_params.quiet = True
        self.context.graphics_params.no_progress_bars = True
        self.loaded: tuple[Any, Any] = (None, None)

    def alias(self) -> str:
        return str(self.context.channel_alias)

    def _database(self, channels: list[list[list[str]]]) -> Any:
        if self.loaded[0] != channels:
            database = libsolv.Database(specs.ChannelResolveParams())
            for rank, indexes in enumerate(channels):
                for channel, subdir, path, digest in indexes:
                    repo = self._load(database, channel, subdir, path, digest)
                    database.set_repo_priority(repo, libsolv.Priorities(priority=len(channels) - rank))
            self.loaded = channels, database
        return self.loaded[1]

    def _load(self, database: Any, channel: str, subdir: str, path: str, digest: str) -> Any:
        url = f"file:///cudaenv/{subdir}"
        origin = libsolv.RepodataOrigin(url=url, etag=digest)
        binary = f"{path}.{mamba.__version__}.solv"
        try:
            return database.add_repo_from_native_serialization(binary, origin, channel)
        except Exception:  # absent or stale; libmamba has no narrower type for that
            repo = database.add_repo_from_repodata_json(path, url, channel)
        temporary = f"{binary}.{os.getpid()}"
        database.native_serialize_repo(repo, temporary, origin)
        os.replace(temporary, binary)
        return repo

    def solve(
        self,
        channels: list[list[list[str]]],
        required: list[str],
        optional: list[str],
        pins: list[str],
        provided: dict[str, str],
    ) -> dict[str, Any]:
        """Solve for `required` and as many of `optional` as fit. `provided` packages count as installed."""
        database = self._database(channels)
        present = [specs.PackageInfo(name, version, "0") for name, version in provided.items()]
        repo = database.add_repo_from_packages([*present, specs.PackageInfo(PINS, "1", "0", constrains=pins)], "given")
        database.set_installed_repo(repo)
        kept = [f"{name} =={version}" for name, version in provided.items()] + [PINS]

        def attempt(wanted: list[str]) -> Any:
            jobs = [solver.Request.Install(specs.MatchSpec.parse(spec)) for spec in (*kept, *wanted)]
            # Strict priority would hide a sibling label's file wherever a nearer label has the same name.
            flags = solver.Request.Flags(strict_repo_priority=False, allow_uninstall=False)
            return libsolv.Solver().solve(database, solver.Request(jobs, flags))

        try:
            outcome = attempt(required + optional)
            if optional and isinstance(outcome, libsolv.UnSolvable):
                outcome = attempt(required)
                for spec in optional if isinstance(outcome, solver.Solution) else []:
                    if isinstance(larger := attempt([*required, spec]), solver.Solution):
                        outcome, required = larger, [*required, spec]
            if isinstance(outcome, libsolv.UnSolvable):
                return {"problems": outcome.problems(database)}
            chosen = outcome.to_install()
            depends = sorted({spec for package in chosen for spec in package.dependencies})
            return {"packages": list(map(self._describe, chosen)), "depends": depends}
        finally:
            database.remove_repo(repo)

    def _describe(self, package: Any) -> dict[str, Any]:
        fields = ("name", "version", "channel", "filename", "size", "md5", "sha256")
        subdir = package.package_url.split("/")[-2]
        return {**{field: getattr(package, field) for field in fields}, "build": package.build_string, "subdir": subdir}

    def link(self, groups: list[list[str]], staging: str, final: str, scratch: str) -> None:
        """Link cache entries into `staging`, written for use once it is renamed to `final`. Groups run side by side."""
        os.makedirs(f"{staging}/conda-meta")
        context = self.context
        context.pkgs_dirs = [scratch]
        context.prefix_params.root_prefix = scratch
        context.prefix_params.target_prefix = staging
        context.prefix_params.relocate_prefix = final
        context.link_params.compile_pyc = False
        context.validation_params.safety_checks = mamba.VerificationLevel.Disabled  # the caller has checked more
        context.threads_params.extract_threads = 1
        context.use_lockfiles = False
        context.always_yes = True
        channels = mamba.ChannelContext.make_conda_compatible(context)
        caches = mamba.MultiPackageCache(context.pkgs_dirs, context.validation_params)
        database = libsolv.Database(channels.params())
        installed = mamba.PrefixData(staging, channels)  # read now, while no group is writing to it

        def run(entries: list[str]) -> None:
            solution = solver.Solution([self._installing(entry, scratch) for entry in entries])
            transaction = mamba.Transaction(context, database, solver.Request([]), solution, caches)
            if not transaction.execute(context, channels, installed):
                raise RuntimeError("the transaction did not finish")

        waits = [_forked(partial(run, group)) for group in groups[1:]]
        try:
            run(groups[0])
        finally:
            failures = [failure for wait in waits if (failure := wait())]
        if failures:
            raise RuntimeError(failures[0])

    def _installing(self, entry: str, scratch: str) -> Any:
        with open(f"{entry}/info/repodata_record.json", "rb") as file:
            record = json.load(file)
        stem = record["fn"].removesuffix(".conda").removesuffix(".tar.bz2")
        # libmamba looks for an entry in the first place before 2.6, and in the second since.
        for folder in (scratch, f"{scratch}/file/cudaenv/{record['subdir']}"):
            os.makedirs(folder, exist_ok=True)
            os.symlink(entry, f"{folder}/{stem}")
        same = {key: record[key] for key in ("name", "version", "channel", "filename", "size", "md5", "sha256")}
        package = specs.PackageInfo(
            build_string=record["build"], platform=record["subdir"], package_url=record["url"], **same
        )
        return solver.Solution.Install(package)


def _forked(work: Callable[[], None]) -> Callable[[], str]:
    """Start `work` in a child. The function returned waits for it, and says what went wrong, if anything."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            _die_with_parent()
            work()
            os._exit(0)
        except Exception as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(1)
    os.close(writing)

    def wait() -> str:
        with open(reading) as pipe:
            said = pipe.read()
        return (said or "a linking process died") if os.waitpid(child, 0)[1] else ""

    return wait


def _die_with_parent() -> None:
    """Never write to a prefix whose lock is gone."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def main() -> None:
    _die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libmamba prints past sys.stdout
    worker = Worker()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(worker, method)(**arguments)}
        except Exception as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()

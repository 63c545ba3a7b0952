"""One try at building a copy of the source with one build system."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.build import failures, forecast, progress, requirements, results, running, switches, systems
from cudaenv.build.systems import BuildTarget
from cudaenv.errors import BuildError
from cudaenv.probe.python import Env


class Attempt(NamedTuple):
    name: str
    system: str
    source: Path  # the copy, which lies in `work`
    work: Path
    log: Path
    options: list[str]
    environ: dict[str, str]
    target: BuildTarget
    env: Env | None
    offline: bool

    def run(self) -> dict[str, Path]:
        """Return the results by file name. Raise unless they have device code for every target GPU."""
        self.log.write_text("")
        options, environ = self._settings()
        before = results.survey(self.work)
        with progress.shown(f"Building {self.name}") as shown:

            def read(line: str) -> None:
                if (extensions := forecast.reported(line)) is None:
                    shown.read(line)
                elif forecast.setuptools_is_host_only(extensions, self.source, self.work):
                    raise self._stopped(f"setup.py lists {len(extensions.sources)} C or C++ files and no .cu file")
                else:
                    shown.expect(len(extensions.sources))
                    if extensions.are_host_files() and next(self.source.rglob("*.cu"), None):
                        events.listener.warn("setup.py lists no .cu file, but the build goes on, as it may add some")

            for command in systems.commands(self.system, self.work, options, self.env):
                if command[:2] == ["cmake", "--build"] and forecast.cmake_is_host_only(self.work, environ):
                    raise self._stopped("as CMake configured it, the project compiles only C and C++")
                if not running.run(command, self.source, environ, self.log, read):
                    isolated = self.system == "pip" and "--no-build-isolation" not in options
                    raise failures.of_log(self.log, self.source, self.system, self.env, isolated)
        made = results.made(before, self.work)
        results.check(made, self.target.gpus, self.system, self.source, self.log, self._why_no_cuda)
        return made

    def _settings(self) -> tuple[list[str], dict[str, str]]:
        """Return the options and the variables, with what cudaenv adds to the user's."""
        turned_on = switches.variables(self.source, self.system)
        options, environ = self.options, {**turned_on, **self.environ}
        events.listener.detail("Switches: " + " ".join(f"{name}={environ[name]}" for name in turned_on))
        if self.env and self.env.torch:  # for find_package(Torch), also where pip or Make runs CMake
            searched = [environ.get("CMAKE_PREFIX_PATH"), str(self.env.torch.folder / "share/cmake")]
            environ["CMAKE_PREFIX_PATH"] = os.pathsep.join(filter(None, searched))
        # The libraries of one build are installed side by side, and have to find one another there.
        if self.system == "cmake":
            beside = ["-DCMAKE_BUILD_RPATH=$ORIGIN", "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON"]
            options = [*beside, *switches.cmake_options(self.source, self.environ), *options]
        elif self.system == "make":
            environ.setdefault("LD_RUN_PATH", "$ORIGIN")
        if self.system != "pip":
            return options, environ
        assert self.env
        if self.offline or "--no-build-isolation" in options or requirements.needs_the_env(self.source, self.env):
            # Otherwise an older pip runs setup.py itself, which then wants a pip in the env for setup_requires.
            is_legacy = any(re.match(r"--((build|global)-option|no-use-pep517)", option) for option in options)
            options = ["--no-build-isolation", *([] if is_legacy else ["--use-pep517"]), *options]
            supplied = requirements.supply(self.source, self.env, self.offline)
            environ |= forecast.plugin(self.work / "pip-plugin", self.source)
            paths = [self.work / "pip-plugin", *supplied, environ.get("PYTHONPATH")]
            environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
            environ["PATH"] = os.pathsep.join([environ["PATH"], *(str(folder / "bin") for folder in supplied)])
        return options, environ

    def _stopped(self, cause: str) -> BuildError:
        message = f"the build with {self.system} would make no device code, and was stopped"
        return BuildError("no-kernel-image", message, self._why_no_cuda(), cause, self.log)

    def _why_no_cuda(self) -> str:
        return failures.step_for_host_code(self.source, self.system, self.env, self.environ)

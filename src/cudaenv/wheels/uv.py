"""Running uv for an env's Python. It writes only to its cache and to a scratch folder."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import tomli_w
from uv import find_uv_bin

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.model import recipes, torch_builds
from cudaenv.probe.python import Env
from cudaenv.system import files, process
from cudaenv.system.secrets import hide, without_login
from cudaenv.wheels import settings

INDEX = "pytorch"
ONLY_WHEELS = ["--only-binary", ":all:"]


class Unresolvable(CudaenvError):
    """The indexes answered, and hold no set of wheels that meets the request."""


class Request(NamedTuple):
    specifiers: dict[str, str]  # by distribution
    tag: str = ""  # PyTorch's index, such as cu118, which alone then supplies torch and its companions
    limits: tuple[str, ...] = ()  # requirements that hold only if their distribution is needed
    excluded: tuple[str, ...] = ()  # distributions that count as present, whatever is required of them


class File(NamedTuple):
    url: str
    size: int  # 0 if its index does not say


class Uv:
    def __init__(self, env: Env, variables: Mapping[str, str], scratch: Path, offline: bool) -> None:
        self.env, self.scratch, self.offline = env, scratch, offline
        self.settings = settings.read(env, variables, scratch)

    def resolve(self, request: Request, lowest: bool = False) -> dict[str, str]:
        """Return a version for all that the request takes. Installed ones stay where they can."""
        pins = self.scratch / "pins.txt"
        pins.write_text(
            "".join(
                f"{name}=={found.version}\n"
                for name, found in self.env.distributions.items()
                if _is_version(found.version)
            )
        )
        options = ["--no-header", "--no-annotate", "--output-file", str(pins)]
        self._compile(request, [*options, "--resolution", "lowest-direct" if lowest else "highest"])
        return _pins(pins.read_text())

    def files(self, versions: Mapping[str, str], tag: str) -> dict[str, File]:
        """Return each distribution's wheel."""
        lock = recipes.parse_toml(self._compile(_exactly(versions, tag), ["--no-deps", "--format", "pylock.toml"]))
        wheels = {package["name"]: package["wheels"][0] for package in lock.get("packages", [])}
        return {
            name: File(wheel.get("url") or (self.scratch / wheel["path"]).as_uri(), wheel.get("size", 0))
            for name, wheel in wheels.items()
        }

    def newest(self, name: str, specifier: str, before: str) -> str:
        """Return the newest release that came out before that day, if one is given; empty if there is none."""
        options = ["--no-deps", *(["--exclude-newer", f"{before}T00:00:00Z"] if before else [])]
        with suppress(Unresolvable):
            return _pins(self._compile(Request({name: specifier}), options))[name]
        return ""

    def has_only_wheels(self, name: str, version: str) -> bool:
        """Return whether the index has this release without its source."""
        request, options = Request({name: f"=={version}"}), ["--no-deps", "--format", "pylock.toml"]
        with suppress(CudaenvError):
            self._compile(request, options)  # with no wheel to read, the next call would run the source's setup.py
            return "sdist" not in recipes.parse_toml(self._compile(request, options, True))["packages"][0]
        return False

    def install(self, versions: Mapping[str, str], tag: str, sizes: Mapping[str, int]) -> Path:
        """Install the distributions under a new folder, and return that."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        command, variables = self._command("install", _exactly(versions, tag))
        command += [*ONLY_WHEELS, "--no-deps", "--no-progress", "--prefix", str(folder)]
        command += ["--requirements", "pyproject.toml"]
        events.listener.detail(process.shown(command))
        said = []
        with (
            events.listener.transfer("Fetching wheels", sum(sizes.values())) as advance,
            subprocess.Popen(
                command,
                cwd=self.scratch,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as child,
        ):
            try:
                for line in child.stdout or ():
                    said.append(line)
                    advance(sizes.get(line.strip().removeprefix("Downloaded "), 0))
            except BaseException:
                child.kill()
                raise
        if child.returncode:
            raise self._failure("".join(said), tag)
        return folder

    def _compile(self, request: Request, options: list[str], with_sources: bool = False) -> str:
        command, variables = self._command("compile", request)
        command += [] if with_sources else ONLY_WHEELS
        result = process.run([*command, *options, "pyproject.toml"], variables, cwd=self.scratch)
        if result.returncode:
            raise self._failure(result.stderr, request.tag)
        return result.stdout

    def _command(self, verb: str, request: Request) -> tuple[list[str], dict[str, str]]:
        """Write the request as a project, since only there can an index be limited to some names."""
        variables = dict(self.settings.variables)
        requirements = [name + specifier for name, specifier in request.specifiers.items()]
        project: dict[str, object] = {"project": {"name": "this-env", "version": "0", "dependencies": requirements}}
        if request.tag:
            url = f"{self.settings.torch_index}/{request.tag}"
            sources = {
                name: {"index": INDEX} for name in ("torch", *torch_builds.companions()) if name in request.specifiers
            }
            index = {"name": INDEX, "url": without_login(url), "explicit": True}
            project["tool"] = {"uv": {"index": [index], "sources": sources}}
            login = {"USERNAME": urlsplit(url).username, "PASSWORD": urlsplit(url).password}
            variables |= {f"UV_INDEX_{INDEX.upper()}_{key}": unquote(value) for key, value in login.items() if value}
        files.write(self.scratch / "pyproject.toml", tomli_w.dumps(project))
        command = [find_uv_bin(), "pip", verb, "--python", str(self.env.python), "--color", "never"]
        command += ["--prerelease", "explicit", *(["--offline"] if self.offline else [])]
        for path in variables.pop("UV_CONSTRAINT", "").split():  # an option would override the variable
            command += ["--constraints", path if "://" in path else os.path.abspath(path)]
        for option, lines in (("constraints", request.limits), ("excludes", request.excluded)):
            if lines:
                files.write(self.scratch / f"{option}.txt", "\n".join(lines))
                command += [f"--{option}", f"{option}.txt"]
        return command, variables

    def _failure(self, said: str, tag: str) -> CudaenvError:
        cause = hide(" ".join(said[max(said.find("error:"), 0) :].split()).removeprefix("error: "))[:600]
        if self.offline:
            return CudaenvError(
                "offline", "the cache lacks some of the wheels", "run the command once with a network", cause
            )
        if "No solution found" in said:
            return Unresolvable("unavailable", "no set of wheels fits", "name another release", cause)
        hint = "check your network and disk space, and pip's or uv's index settings"
        if tag:
            hint += f"; {settings.VARIABLE} names a mirror of PyTorch's index, or `{settings.NONE}` to do without it"
        return CudaenvError("installer", "could not fetch the wheels", hint, cause)


def _pins(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", text))


def _is_version(text: str) -> bool:
    return re.fullmatch(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*(\+[\w.]+)?", text) is not None


def _exactly(versions: Mapping[str, str], tag: str) -> Request:
    return Request({name: f"==={version}" for name, version in versions.items()}, tag)

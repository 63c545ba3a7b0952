"""Why a build failed or made no device code, and the next step."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from cudaenv.build import switches, systems
from cudaenv.errors import BuildError
from cudaenv.model import recipes
from cudaenv.optimizer import wheels
from cudaenv.probe import project_files
from cudaenv.probe.python import Env

# From the most telling kind of line to the least.
ERRORS = (
    r"\S.*?[:(]\d+\)?(:\d+)?: (fatal |catastrophic )?error\b.*"
    r"|(nvcc|ptxas|nvlink)\b.{0,200}?\b(fatal|error) +:.*|.*(undefined reference to|cannot find -l).*"
    r"|ninja: error: .*|\S*make\S*: \*\*\* No rule to make.*"
    r"|\S*(cc|\+\+|cc1|cc1plus|clang)(-\d+)?: (fatal )?error: .*",
    r"CMake Error.*(\n +\S.*){0,3}|[\w.]*(Error|Exception): .*|.*: (command )?not found|.*Killed.*"
    r"|\S*\bld(\.\w+)?: (?!warning).*|\S*make\S*: [^*\n]*: (No such file|Permission denied).*"
    r"|no such option: .*|\S*make: (invalid|unrecognized) option.*",
    r".*\*\*\* .*|error: (?!subprocess-exited|metadata-generation).*",
    r".*\b(error|ERROR)\b:.*",
)
MISSING_FILE = (
    r"missing and no known rule|No rule to make target .*needed by|Cannot find source file"
    r"|error: \S+\.(cu|cc?|cpp|cxx): No such file"
)
LOOKS_FOR_A_GPU = r"cuda\.(is_available|device_count|get_device_\w+)"
WITHOUT_A_GPU = (
    "setup.py looks for a GPU: build where it sees one, or take that check out of a copy and build the folder"
)


def first_error(log: str) -> str:
    found = (re.search(rf"(?m)^[ \t]*({pattern})", log) for pattern in ERRORS)
    return next((match[1].strip() for match in found if match), log.strip().rpartition("\n")[2])


def of_log(log: Path, source: Path, system: str, env: Env | None, isolated: bool) -> BuildError:
    """Return the error for a build whose command failed in the copy `source`, which is about to be deleted."""
    text = log.read_text(encoding="utf-8")
    cause = first_error(text).replace(f"{source}/", "")
    others = [other for other in systems.offered(source) if other != system]
    step = f"--system {others[0]} tries the source's other build" if others else ""
    if env and (missing := re.search(r"No module named '(\w+)", cause)):
        step = _for_module(missing[1], env, isolated)
    elif re.search(MISSING_FILE, cause):
        step = "the source lacks that file: build the project's git URL, as in URL@v1.2, or a complete checkout"
    elif "Killed" in cause:
        step = "the compiler may have run out of memory: set MAX_JOBS=1"
    elif _is_refused_for_lack_of_a_gpu(text, source, system):
        step = WITHOUT_A_GPU
    return BuildError("build-failed", f"the build with {system} failed", step, cause, log)


def _is_refused_for_lack_of_a_gpu(log: str, source: Path, system: str) -> bool:
    """Return whether setup.py itself raised an error, within three lines of asking for a GPU."""
    frames = re.findall(r'File "([^"]*)", line (\d+)', log.partition("subprocess-exited-with-error")[0])
    if system != "pip" or not frames or not re.fullmatch(r"<string>|(.*/)?setup\.py", frames[-1][0]):
        return False
    lines, last = project_files.text(source / "setup.py").splitlines(), int(frames[-1][1])
    return any(re.search(LOOKS_FOR_A_GPU, line) for line in lines[max(last - 4, 0) : last])


def step_for_host_code(source: Path, system: str, env: Env | None, environ: Mapping[str, str]) -> str:
    """Return what to try for a build that makes no device code."""
    text = systems.text_of(source, system)
    if env and env.torch and not env.cuda and "torch" in text.lower():
        return f"torch {env.torch.version} is not a CUDA build: install one that is"
    for name, on in switches.variables(source, system).items():
        if name in text and environ.get(name, on) != on:
            return f"you have set {name}={environ[name]}: unset it, or set it to {on}"
    if next(source.rglob("*.cu"), None) is None:
        return "the source has no .cu file: if the project has some, build its git URL, as in URL@v1.2"
    first, *others = switches.own_settings(source, system) or [""]
    if not first and re.search(LOOKS_FOR_A_GPU, text):
        return WITHOUT_A_GPU
    step = systems.SYSTEMS[system].to_turn_cuda_on.format(first or "NAME")
    return f"{step} (it also has {', '.join(others[:3])})" if others else step


def _for_module(module: str, env: Env, isolated: bool) -> str:
    if isolated:
        return "pip's isolation hides the env's packages from the build: add `-- --no-build-isolation`"
    known = {**recipes.load("building")["requirements"]["imports"], "torch": "torch"}
    if requirement := known.get(module):
        return f"run `{wheels.install_command(env, requirement)}`"
    return f"install the package that has the module {module}, with `{wheels.install_command(env, 'NAME')}`"

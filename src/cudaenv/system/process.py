"""Child processes. None of them imports Python modules from the working folder."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudaenv import events

PACKAGE = Path(__file__).parents[1]
INSIDE = PACKAGE / "inside"
# `python -c` and `python -m` search the working folder first, and -P, which stops that, needs Python 3.11.
START = "import sys\nsys.path[:] = filter(None, sys.path)\nimport runpy\ndel sys.argv[0]\n"


def script_command(python: str | Path, script: Path) -> list[str]:
    """Return the command that runs a script, with neither its folder nor the working folder on `sys.path`."""
    return [str(python), "-B", "-c", START + "runpy.run_path(sys.argv[0], run_name='__main__')", str(script)]


def module_command(python: str | Path, module: str) -> list[str]:
    """Return `python -m module`, without the working folder on `sys.path`."""
    return [str(python), "-B", "-c", START + "runpy.run_module(sys.argv[0], None, '__main__', True)", module]


def own_script_command(name: str) -> list[str]:
    """Return the command that runs one of cudaenv's files, such as "probe/nvml.py", in cudaenv's own Python."""
    return script_command(sys.executable, PACKAGE / name)


def shown(command: Sequence[str]) -> str:
    """Return a command as it is shown to users."""
    if len(command) > 4 and command[3].startswith(START):
        command = [command[0], *(["-m"] if "run_module" in command[3] else []), *command[4:]]
    return "$ " + shlex.join(word if "\n" not in word else "<script>" for word in command)


def without_working_folder(variables: Mapping[str, str]) -> dict[str, str]:
    """Remove the working folder from PYTHONPATH, where "." or an empty entry also names it."""
    result = dict(variables)
    if entries := result.pop("PYTHONPATH", ""):
        kept = [entry for entry in entries.split(os.pathsep) if os.path.realpath(entry) != os.getcwd()]
        if kept:
            result["PYTHONPATH"] = os.pathsep.join(kept)
    return result


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run `command` and capture its output. Failing to start or to finish in time gives a shell's code for that."""
    words = [os.fspath(word) for word in command]
    events.listener.detail(shown(words))
    env = without_working_folder(os.environ if env is None else env)
    try:
        return subprocess.run(
            words, env=env, timeout=timeout, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, 124, "", f"no answer within {timeout:g} s")
    except OSError as error:
        return subprocess.CompletedProcess(words, 127, "", str(error))


def run_inside(
    python: Path,
    script: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    timeout: float = 600,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a script of `inside/` in an env's Python."""
    return run([*script_command(python, INSIDE / f"{script}.py"), *arguments], env, timeout, cwd)


def output_tail(result: subprocess.CompletedProcess[str], lines: int = 1) -> str:
    """Return the last lines that a failed child printed."""
    printed = [line.strip() for line in (result.stderr.strip() or result.stdout).splitlines() if line.strip()]
    return "\n".join(printed[-lines:]) or f"exit status {result.returncode}"

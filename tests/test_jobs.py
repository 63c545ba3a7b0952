"""A program keeps the toolkit that it started with, while the shell follows `use`."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.packages import put
from tests.support.terminal import Terminal
from tests.support.user import CUDAENV, DUMP, contents

SHELLS = ["bash", "dash", "zsh", "fish"]
COMMAND = shlex.join(CUDAENV)
JOB = """
import ctypes, subprocess, sys
print("started", flush=True)
open(sys.argv[1]).read()
origin = ctypes.CDLL("libcublas.so").origin
origin.restype = ctypes.c_char_p
print(origin().decode(), subprocess.getoutput("nvcc").split()[4], flush=True)
"""


@pytest.fixture
def both(user):
    """A venv with 11.8 and, selected, 12.4."""
    user.venv()
    user("add", "11.8")
    user("add", "12.4")
    put(user.folder / "job.py", JOB)
    return user


@contextmanager
def running(user, *start, env=None):
    """A job that waits for its input to end."""
    command, pipe = [*map(str, start), "job.py", "/dev/stdin"], subprocess.PIPE
    with subprocess.Popen(
        command, cwd=user.folder, env=user.environment(env), stdin=pipe, stdout=pipe, text=True
    ) as job:
        assert job.stdout.readline() == "started\n"
        yield job


@pytest.mark.parametrize("shell", SHELLS)
def test_a_job_from_a_terminal_keeps_its_toolkit(both, program, shell):
    for name in ("go", "result"):
        os.mkfifo(both.folder / name)
    with Terminal(both, program(shell)) as terminal:
        terminal.type(terminal.activate("venv"))
        terminal.child.sendline(f"{sys.executable} job.py go > result &")
        with (both.folder / "result").open() as result:
            assert result.readline() == "started\n"
            assert "release 11.8" in terminal.output("nvcc", before=f"{COMMAND} use 11.8")
            (both.folder / "go").write_text("")
            assert result.readline() == "toolkit 12 12.4,\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_terminal_follows_changes_from_elsewhere_and_keeps_the_users_values(both, program, shell):
    with Terminal(both, program(shell)) as terminal:
        before = terminal.variables()
        terminal.type(terminal.activate("venv"))
        terminal.type('export CUDA_PATH=/mine LD_LIBRARY_PATH="/first:$LD_LIBRARY_PATH"')
        terminal.child.sendline("echo 'at' rest")
        terminal.child.expect_exact("at rest")
        both("use", "11.8")
        now = terminal.variables()
        assert now["CUDA_HOME"].endswith("11.8") and now["CUDA_PATH"] == "/mine" and "12.4" not in str(now)
        assert now["LD_LIBRARY_PATH"].startswith("/first:")
        assert "CUDA_HOME" not in terminal.variables(f"{COMMAND} add 11.8 --profile runtime")
        assert "release 11.8" in terminal.output("nvcc", before=f"{COMMAND} undo")
        assert "release 12.4" in terminal.output("nvcc", before=f"{COMMAND} remove 11.8 | cat | cat")
        gone = terminal.variables(f"{COMMAND} remove --all")
        assert "cudaenv/" not in str(gone) and gone.get("CUDA_HOME") == before.get("CUDA_HOME")


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_subshell_follows_use_and_a_wait_is_not_cut_short(both, program, shell):
    put(both.folder / "tools/cudaenv", f'#!/bin/sh\nexec {COMMAND} "$@"\n')
    with Terminal(both, program(shell), {"PATH": f"{both.folder}/tools:{both.env['PATH']}"}) as terminal:
        terminal.type(terminal.activate("venv"))
        assert "release 11.8" in terminal.output("(cudaenv use 11.8 -q && nvcc) | cat")
        assert "release 12.4" in terminal.output("nvcc", before=f"{{ {COMMAND} use 12.4 & }}; wait $! && cudaenv list")
        assert terminal.output("{ cudaenv use 99.9; echo $?; }") != "0\n"
        assert "not found" not in terminal.type("cudaenv remove --all") + terminal.type("true")


@pytest.mark.parametrize(
    "start",
    [
        ["venv/bin/python"],
        [*CUDAENV, "run", "--", sys.executable],
        ["venv/etc/cudaenv/run", sys.executable],
        ["bash", "--norc", "-ic", '. venv/bin/activate; exec "$@"', "-", sys.executable],
        ["dotenv"],
    ],
    ids=["python", "run", "script", "terminal", "dotenv"],
)
def test_a_job_keeps_its_toolkit_and_nothing_takes_it_away(both, start):
    env = both.json("env") if start == ["dotenv"] else None
    with running(both, *([sys.executable] if env else start), env=env) as job:
        both("use", "11.8")
        before = contents(both.folder)
        for words in (["remove", "12.4"], ["remove", "--all", "--dry-run"], ["add", "12.4", "--profile", "runtime"]):
            error = both.error(*words)
            assert error["code"] == "in-use" and f"process {job.pid} (python" in error["message"]
            assert "job.py" in error["message"]
        assert contents(both.folder) == before
        both("undo")
        assert both.error("undo")["code"] == "in-use"
        both("remove", "11.8")
        assert job.communicate()[0] == "toolkit 12 12.4,\n"
    both("remove", "12.4")


def test_a_program_that_only_loaded_a_library_counts(both):
    with running(
        both, sys.executable, env={"LD_PRELOAD": both.folder / "venv/opt/cudaenv/current/lib64/libcublas.so"}
    ) as job:
        assert str(job.pid) in both.error("remove", "12.4")["message"]
        job.kill()


def test_the_callers_and_an_idle_shell_do_not_count(both, program):
    with Terminal(both, program("bash"), both.json("env")) as terminal:
        terminal.type("true")
        both("run", "--", "sh", "-ec", f"{COMMAND} remove 12.4 | cat; {DUMP}")
    assert both.json("list")["current"] == "11.8"

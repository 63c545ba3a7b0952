"""`doctor -- CMD` on real programs under the real loader."""

import os
import sys

import pexpect
import pytest

from cudaenv.probe import loader_trace
from tests.support.packages import put
from tests.support.torch_layout import shared
from tests.support.user import CUDAENV

TARGET = ("--gpu", "8.6", "--driver", "550.54")
# It opens its arguments one after another, and stops at the first that is missing. Their names are in no binary.
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **names) {
    for (int i = 1; i < count; i++) if (!dlopen(names[i], RTLD_NOW)) return puts("no backend"), 3;
    return puts("done"), 0;
}
"""


def errors(document):
    return [finding for finding in document["findings"] if finding["severity"] == "error"]


def test_a_program_that_is_not_python_is_repaired_round_by_round(user, server):
    (user.folder / "env").mkdir()
    user.run("cc", put(user.folder / "app.c", PROGRAM), "-o", "app")
    command = ["--", "sh", "-c", "./app libcublas.so.12 libcufft.so.11; exit $?"]
    [finding] = errors(user.json("doctor", "-p", "env", *TARGET, *command, code=1))
    assert finding["message"].startswith("app needs libcublas.so.12")
    assert server.downloads() == []
    result = user(*finding["command"][1:])
    assert result.stdout.startswith("no backend\nno backend\ndone\n") and "run 3 of" in result.stderr
    assert sorted(os.path.basename(path).split("-")[0] for path in server.downloads()) == ["libcublas", "libcufft"]


def test_all_that_a_program_links_comes_in_one_round(user, tmp_path):
    (user.folder / "env").mkdir()
    linked = [shared(tmp_path / "sdk" / name) for name in ("libcublas.so.12", "libcufft.so.11")]
    user.run("cc", put(user.folder / "app.c", PROGRAM), "-Wl,--no-as-needed", *linked, "-o", "app")
    assert len(user.json("doctor", "--fix", "-p", "env", *TARGET, "--", "./app")["repairs"]) == 1


@pytest.mark.parametrize(
    ("soname", "words"), [("libcusparse.so.11", "doctor --fix"), ("libnvrtc-builtins.so.12.1", "add 12.1")]
)
def test_a_library_that_the_program_complains_of_counts_beside_another_version(user, packages, soname, words):
    user("add", "--profile", "needed")
    code = f"import ctypes; ctypes.CDLL('libcusparse.so.12'); ctypes.CDLL('{soname}')"
    [finding] = errors(user.json("doctor", *TARGET, "--", "python", "-c", code, code=1))
    assert soname in finding["evidence"][0] and finding["fix"].startswith(f"cudaenv {words}")


def test_a_name_that_python_puts_together_is_linked_from_the_env(user, packages, server):
    code = "import ctypes; ctypes.CDLL('libcu' + 'sparse.so.12')"
    assert user.findings() == []
    document = user.json("doctor", "--fix", "--", "python", "-c", code)
    assert document["fixed"] == ["runtime-lib-missing"] and document["facts"]["command"] == "succeeded"
    user.run("venv/bin/python", "-c", code)
    assert server.downloads() == []


@pytest.mark.parametrize("ending", ["pass", "raise KeyError('rank') from None"])
def test_a_library_that_the_run_did_without_is_not_fetched_and_nothing_runs_twice(user, packages, server, ending):
    code = f"import ctypes\nprint('ran')\ntry: ctypes.CDLL('libcufft.so.11')\nexcept OSError: {ending}"
    result = user("doctor", "--fix", "--", "python", "-c", code, code=int(ending != "pass"), env={"COLUMNS": "200"})
    assert result.stdout.count("ran\n") == 1 and server.downloads() == []
    assert "went on without it" in result.stdout and ("KeyError: 'rank'" in result.stdout) == (ending != "pass")


def test_the_command_keeps_its_input_its_terminal_and_ctrl_c(user, packages):
    assert user("doctor", "--", "cat", input="piped\n").stdout.startswith("piped\n")
    assert user.error("doctor", "--", "absent-program")["code"] == "bad-command"
    code = "import os; print(os.isatty(1), os.get_terminal_size(2).columns, input('name? '))\ntry: input('waiting')\nexcept KeyboardInterrupt: print('saved')"
    words = [*CUDAENV[1:], "doctor", "--fix", "--", "python", "-c", code]
    child = pexpect.spawn(
        CUDAENV[0], words, cwd=user.folder, env=user.environment(None), dimensions=(24, 91), timeout=60
    )
    child.expect_exact("name? ")
    child.sendline("lora")
    child.expect_exact("True 91 lora")
    child.expect_exact("waiting")
    child.sendintr()
    child.expect_exact("saved")
    child.expect(pexpect.EOF)
    assert child.wait() == 130


def test_the_trace_does_not_grow_with_the_run(plain, tmp_path):
    (plain.folder / "env").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    code = """
import _ctypes, os, subprocess, time
for _ in range(300): subprocess.run("true")
for _ in range(6000): _ctypes.dlclose(_ctypes.dlopen("libresolv.so.2"))
time.sleep(2)
sizes = [entry.stat().st_size for entry in os.scandir(os.path.dirname(os.environ["LD_DEBUG_OUTPUT"]))]
print(len(sizes), sum(sizes))
"""
    output = plain("doctor", "-p", "env", "--", sys.executable, "-c", code, env={"TMPDIR": temporary}).stdout
    count, size = map(int, output.split()[:2])
    assert count == 1 and size <= loader_trace.LARGEST and not list(temporary.iterdir())


def in_shell(user, script, **options):
    """Run a bash script in which `doctor` stands for cudaenv's, on an empty prefix."""
    (user.folder / "env").mkdir(exist_ok=True)
    function = f'doctor() {{ {" ".join(CUDAENV)} doctor -p env {" ".join(TARGET)} "$@"; }}'
    return user.run("bash", "-c", f"{function}; {script}", **options)


@pytest.mark.parametrize(("script", "runs"), [("{} < data", 2), ("cat data | {}", 1)])
def test_no_run_gets_less_input_than_the_first(user, script, runs):
    user.run("cc", put(user.folder / "app.c", PROGRAM), "-o", "app")
    put(user.folder / "data", "rows\n")
    command = "doctor --fix -- sh -c 'cat > copy; echo >> runs; ./app libcublas.so.12'"
    result = in_shell(user, script.format(command), code=2 - runs)
    assert (user.folder / "copy").read_text() == "rows\n" and (user.folder / "runs").read_text() == "\n" * runs
    assert ("run the command again" in result.stderr) == (runs == 1)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("doctor -- bash -c 'exec > >(sleep 2; cat); echo late' | grep -x late", "late\n"),
        ("doctor -- yes | head -1", "y\n"),
        ("doctor -- cat <(echo substituted) | head -1", "substituted\n"),
        ("doctor -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1 | head -3", "1\n2\n3\n"),
    ],
)
def test_the_commands_streams_work_as_without_doctor(plain, script, expected):
    assert in_shell(plain, script).stdout == expected


def test_a_command_that_drops_the_library_path_is_told_so(user):
    user.run("cc", put(user.folder / "app.c", PROGRAM.replace('"no backend"', "dlerror()")), "-o", "app")
    user("add", "-p", "env", *TARGET, "--profile", "needed", "--with", "libcublas.so.12")
    command = ["env", "-u", "LD_LIBRARY_PATH", "./app", "libcublas.so.12"]
    [finding] = errors(user.json("doctor", "-p", "env", "--fix", "--", *command, code=1))
    assert "drops that variable" in finding["message"] and finding["command"] is None

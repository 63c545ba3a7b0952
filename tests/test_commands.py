"""add, use, list, remove and run."""

import os
import pty
import shutil
import signal
import subprocess

import pytest

from tests.support import standins
from tests.support.packages import put
from tests.support.user import CUDAENV, PYTHON, snapshot


def test_toolkits_live_side_by_side(user):
    user("add", "11.8", "-p", "conda_env")
    user("add", "12.4")
    assert [(held["version"], held["current"]) for held in user.json("list")["toolkits"]] == [
        ("11.8.0", False),
        ("12.4.1", True),
    ]
    user("use", "11.8")
    assert "release 11.8" in user("run", "--", "nvcc").stdout
    assert "release 12.4" in user("run", "--cuda", "12", "--", "nvcc").stdout
    assert "11.8.0, 12.4.1" in user.error("use", "12.1")["cause"]
    assert user.json("remove", "11.8")["current"] == "12.4"
    assert os.listdir(user.folder / "conda_env/opt/cudaenv/toolkits") == ["12.4"]


def test_repeating_an_add_changes_nothing_and_asks_nobody(user, server):
    prefix = user.venv()
    user("add", "11.8")
    before, server.requests[:] = snapshot(prefix, times=True), []
    assert user.json("add", "11.8")["changed"] is False
    shutil.rmtree(user.env["CUDAENV_CACHE_DIR"])
    assert user.json("add", "11.8.0")["changed"] is False
    assert snapshot(prefix, times=True) == before and server.requests == []
    assert "release 11.8" in user("run", "--", "nvcc").stdout


@pytest.mark.parametrize(
    "lost", ["etc/cudaenv/activate.sh", "opt/cudaenv/views/11.8/bin/nvcc", "opt/cudaenv/toolkits/11.8/bin/nvcc"]
)
def test_repeating_an_add_restores_what_was_deleted(user, lost):
    user("add", "11.8", "-p", "env")
    (user.folder / "env" / lost).unlink()
    assert user.json("add", "11.8", "-p", "env")["changed"]
    assert (user.folder / "env" / lost).exists()


def test_a_later_add_keeps_what_it_does_not_mention(user):
    user("add", "12.4.0", "-p", "env", "--profile", "runtime")
    user("add", "12.4", "-p", "env", "--with", "nccl")
    [held] = user.json("list", "-p", "env")["toolkits"]
    assert (held["version"], held["profile"], held["extras"], held["nvcc"]) == ("12.4.0", "runtime", ["nccl"], False)
    assert user.json("add", "12.4.1", "-p", "env", "--profile", "dev")["nvcc"]


def test_a_dry_run_shows_the_plan_that_is_then_applied(user, server):
    plan = user.json("add", "11.8", "-p", "env", "--dry-run")
    assert server.downloads() == [] and os.listdir(user.folder) == []
    assert "of disk needed" in user("add", "11.8", "-p", "env", "--dry-run").stdout
    user("add", "11.8", "-p", "env")
    assert sorted(package["filename"] for package in plan["packages"]) == sorted(
        map(os.path.basename, server.downloads())
    )
    assert (
        plan["disk_bytes"]
        > plan["download_bytes"]
        == sum((server.root / p[1:]).stat().st_size for p in server.downloads())
    )


def test_a_second_project_shares_the_firsts_files(user, server):
    user("add", "11.8", "-p", "one")
    server.requests.clear()
    user("add", "11.8", "-p", "two")
    assert server.requests == []
    assert os.path.samefile(
        *(user.folder / name / "opt/cudaenv/current/lib64/libcublas.so.11" for name in ("one", "two"))
    )


@pytest.mark.parametrize(
    ("words", "code", "status"),
    [
        (["12.7"], "unknown-version", 1),
        (["10.2"], "unknown-version", 1),
        (["99.9"], "unavailable", 1),
        (["banana"], "bad-version", 2),
        ([], "no-version", 2),
        (["11.8", "--gpu", "Voodoo"], "bad-gpu", 2),
        (["11.8", "--driver", "12.4"], "bad-driver", 2),
        (["11.8", "--with", "tensorrt"], "bad-extra", 2),
        (["11.8", "--channel", "defaults"], "bad-channel", 2),
        (["11.8", "--profile", "huge"], "usage", 2),
        (["12.4", "--driver", "470.82"], "driver-too-old", 1),
    ],
)
def test_a_bad_request_is_refused_before_any_download(user, server, words, code, status):
    assert user.error("add", *words, "-p", "env", code=status, env={"CUDA_VISIBLE_DEVICES": ""})["code"] == code
    assert server.downloads() == [] and os.listdir(user.folder) == []


@pytest.mark.parametrize("name", ["file", "file/env", "a:b", "a;b", "$ORIGIN"])
def test_a_bad_prefix_is_refused_before_any_request(user, server, name):
    put(user.folder / "file", "mine")
    assert user.error("add", "11.8", "-p", name)["code"] == "bad-prefix"
    assert server.requests == [] and os.listdir(user.folder) == ["file"]


def mounted(user, options, script):
    """Run `script` with a tmpfs at ./disk, which only it sees."""
    (user.folder / "disk").mkdir(exist_ok=True)
    if user.run("unshare", "-rm", "mount", "-t", "tmpfs", "none", "disk", code=None).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    script = f'cudaenv() {{ "$0" -m cudaenv "$@"; }}; mount -t tmpfs -o {options} none disk; {script}'
    return user.run("unshare", "-rm", "sh", "-c", script, PYTHON, code=None)


def test_a_read_only_prefix_is_refused_before_any_request(user, server):
    result = mounted(user, "ro", "cudaenv add 11.8 -p disk/env")
    assert result.returncode == 1 and "is read-only" in result.stderr and server.requests == []


def test_too_little_disk_is_refused_before_any_download(user, server):
    result = mounted(user, "size=1m", "cudaenv add 11.8 -p disk/env; ls -A disk")
    assert "not enough disk space" in result.stderr and result.stdout == "" and server.downloads() == []


def test_a_disk_that_fills_up_leaves_the_old_state(user):
    fill = "mount -o remount,nr_inodes=$(($(find disk | wc -l) + 100)) disk"
    after = "cudaenv run -p disk/env -- nvcc; cudaenv list -p disk/env"
    result = mounted(
        user,
        "size=50m,nr_inodes=9999",
        f"cudaenv add 12.4 -qp disk/env && {fill}; cudaenv add 11.8 -qp disk/env; {after}",
    )
    assert "No space left" in result.stderr and "a fault in cudaenv" not in result.stderr
    assert "release 12.4" in result.stdout and "11.8" not in result.stdout


def test_a_prefix_on_another_disk_gets_copies_and_runs_read_only(user):
    ranks = "for rank in $(seq 64); do cudaenv run -p disk/env -- nvcc & done; wait"
    result = mounted(user, "size=50m", f"cudaenv add 11.8 -p disk/env && mount -o remount,ro disk && {{ {ranks}; }}")
    assert "files are copied" in result.stderr
    assert result.stdout.count("release 11.8") == 64


def test_the_machine_picks_the_version(user, tmp_path):
    pascal = standins.driver(tmp_path / "driver", "61", "550.54.14")
    assert user.json("add", "-p", "env", env=pascal)["cuda"] == "12.4"
    listed = {entry["cuda"]: entry["suits"] for entry in user.json("list", "--available", env=pascal)["available"]}
    assert (listed["11.8"], listed["12.9"], listed["13.0"]) == (True, True, False)
    assert user.error("add", "13.0", "-p", "env", env=pascal)["code"] == "driver-too-old"
    assert "cannot compile for compute capability 12.0" in user("add", "11.8", "-p", "env", "--gpu", "12.0").stderr


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({}, ["6.1", "8.6"]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, ["8.6"]),
        ({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["6.1"]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-2"}, ["8.6"]),
        ({"CUDA_VISIBLE_DEVICES": "-1,0"}, []),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_hidden_gpus_do_not_count(plain, tmp_path, variables, gpus):
    assert (
        plain.json("list", "--available", env={**standins.driver(tmp_path / "driver", "61 86"), **variables})["gpus"]
        == gpus
    )


def test_a_hanging_driver_times_out(tmp_path, monkeypatch):
    from cudaenv.probe import machine

    for name, value in {**standins.driver(tmp_path), "TEST_HANG": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(machine, "TIMEOUT", 1)
    assert "no answer" in machine.detect.__wrapped__().problem


def test_run_is_the_command(user):
    user("add", "11.8", "-p", "conda_env")
    assert user("run", "--", "sh", "-c", "cat; exit 7", input="typed", code=7).stdout == "typed"
    user("run", "--", "sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)
    assert user("run", "echo", "--json", "-p", "$HOME").stdout == "--json -p $HOME\n"
    assert "cannot run absent" in user("run", "--", "absent", code=127).stderr
    child = user.start("run", "--", "sh", "-c", "echo $$")
    assert child.communicate()[0] == f"{child.pid}\n"


@pytest.mark.parametrize("words", [["--help"], ["run", "--", "true"], ["env"], ["list"], ["add", "11.8"]])
def test_quick_commands_import_nothing_heavy(user, words):
    user.venv()
    user("add", "11.8")
    imports = user(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "cudaenv.cli.main" in imports
    assert not [name for name in ("rich", "libmambapy", "requests", "filelock", "elftools") if name in imports]


def test_a_terminal_gets_bars_and_a_pipe_gets_lines(user, server):
    import time

    server.faults["libcublas-11"] = lambda handler: time.sleep(0.5) or False
    reader, terminal = pty.openpty()
    with subprocess.Popen(
        [*CUDAENV, "add", "11.8", "-p", "env"], cwd=user.folder, env={**user.env, "TERM": "xterm"}, stderr=terminal
    ):
        os.close(terminal)
        screen = b""
        with pytest.raises(OSError):
            while True:
                screen += os.read(reader, 1 << 16)
    assert all(text in screen.decode() for text in ("Downloading", "MB", "B/s", "━"))
    piped = user("add", "12.4", "-p", "env").stderr
    assert "Downloading" in piped and "\x1b" not in piped and "\r" not in piped


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_are_valid_scripts(plain, program, shell):
    script = plain("completions", shell).stdout
    assert "no-optimizer" in script
    plain.run(program(shell), "-n", input=script)

"""Interruptions, rivals and damage: a prefix is never left half-changed, nor the cache poisoned."""

import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import standins
from tests.support.packages import archive, channel, put, record
from tests.support.user import site, snapshot

RUNTIME = ("--profile", "runtime", "--no-optimizer")
# Runs cudaenv and signals it just before its Nth change to a file, or prints how many it made.
INTERRUPTING = """
import os, sys
from cudaenv.cli.main import main
stop, number, seen = int(sys.argv[1]), int(sys.argv[2]), 0
def watch(event, arguments):
    global seen
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.link", "os.rmdir", "subprocess.Popen") or event in ("os.symlink", "os.remove") and "npp" not in str(arguments) and ".so" not in str(arguments):
        seen += 1
        if seen == stop:
            os.kill(os.getpid(), number)
sys.addaudithook(watch)
code = main(sys.argv[3:])
print("changes:", seen)
sys.exit(code)
"""


def interrupt_everywhere(user, prepare, words, rounds, seed, check):
    """Interrupt `words` at seeded points. `check` then judges the prefix, and `remove --all` must restore it."""
    prefix, choice = user.folder / "venv", random.Random(seed)
    pristine = snapshot(prefix)
    for _ in range(2):  # the second time, with the cache as warm as it will be
        prepare()
        total = int(user.run(sys.executable, "-c", INTERRUPTING, 0, 0, *words).stdout.rpartition("changes:")[2])
        user("remove", "--all")
    for _ in range(rounds):
        stop, number = choice.randint(1, total), choice.choice([signal.SIGKILL, signal.SIGINT])
        prepare()
        result = user.run(sys.executable, "-c", INTERRUPTING, stop, int(number), *words, code=None)
        where = f"{number.name} at change {stop} of {total}: {result.stderr}"
        assert result.returncode in (0, 130, -signal.SIGKILL) and "Traceback" not in result.stderr, where
        check(where, choice.random() < 0.5)
        user("remove", "--all")
        assert snapshot(prefix) == pristine, where


SCENARIOS = {
    "first add": ([], ["add", "11.8", *RUNTIME], set(), {"11.8.0"}),
    "replacing add": (["12.4.0"], ["add", "12.4.1", *RUNTIME], {"12.4.0"}, {"12.4.1"}),
    "use": (["11.8", "12.4.0"], ["use", "11.8"], {"11.8.0", "12.4.0"}, {"11.8.0", "12.4.0"}),
    "remove": (["11.8", "12.4.0"], ["remove", "12.4"], {"11.8.0", "12.4.0"}, {"11.8.0"}),
    "remove all": (["11.8"], ["remove", "--all"], {"11.8.0"}, set()),
    "sync": (["12.4.0"], ["sync"], {"12.4.0"}, {"11.8.0"}),
}


@pytest.mark.parametrize("rounds", [4, pytest.param(30, marks=pytest.mark.large)])
@pytest.mark.parametrize("name", SCENARIOS)
def test_an_interruption_leaves_the_old_state_or_the_new(user, name, rounds):
    held, words, old, new = SCENARIOS[name]
    put(user.venv() / "opt/mine", "the user's own")

    def prepare():
        for path in user.folder.glob("cudaenv.*"):
            path.unlink()
        for version in held:
            user("add", version, *RUNTIME)
        if name == "sync":
            put(user.folder / "cudaenv.toml", 'cuda = "11.8"\nprofile = "runtime"\n')

    def check(where, complete):
        found = {entry["version"] for entry in user.json("list")["toolkits"]}
        assert found in (old, new), where
        if old and new:  # a job that starts now still gets a toolkit
            assert user("run", "--", "sh", "-c", 'ls "${PATH%%/bin:*}/version"').stdout, where
        if complete and new:
            user(*(words if found != new or name != "remove" else ["sync"]))
            assert {entry["version"] for entry in user.json("list")["toolkits"]} == new, where
            assert user.findings() == [], where

    interrupt_everywhere(user, prepare, words, rounds, name, check)


def test_ctrl_c_during_a_download_is_prompt_and_clean(user, server):
    server.faults["libcublas-11"] = lambda handler: handler.serve(handler.path, limit=2_000_000) or time.sleep(50)
    child = user.start("add", "11.8", "-p", "env")
    while not any("libcublas-11" in path for path in server.downloads()):
        time.sleep(0.01)
    child.send_signal(signal.SIGINT)
    assert "Traceback" not in child.communicate(timeout=20)[1]
    assert child.returncode == 130 and os.listdir(user.folder) == []


def test_eight_adds_on_one_cold_cache(user, server):
    server.faults["libcublas-11"] = lambda handler: time.sleep(2) or False
    children = [user.start("add", "11.8", "-p", f"env{number % 4}") for number in range(8)]
    said = [child.communicate()[1] for child in children]
    assert [child.returncode for child in children] == [0] * 8, said
    assert set(Counter(path for path, _ in server.requests).values()) == {1}
    assert "Waiting for another cudaenv" in "".join(said)
    assert all("release 11.8" in user("run", "-p", f"env{number}", "--", "nvcc").stdout for number in range(4))


def test_a_failing_first_add_does_not_trip_one_that_waits(user, server):
    server.faults["cuda-12.4"] = lambda handler: time.sleep(0.5) or handler.answer(500)
    failing = user.start("add", "12.4", "-p", "env")
    while not server.requests:
        time.sleep(0.01)
    user("add", "11.8", "-p", "env")
    assert failing.communicate() and failing.returncode == 1


def test_use_waits_for_a_running_add_and_has_the_last_word(user, server):
    for version in ("11.8", "12.4"):
        user("add", version, "-p", "env", *RUNTIME)
    server.requests.clear()
    server.faults["cuda-12.6"] = lambda handler: time.sleep(0.3) or False
    child = user.start("add", "12.6", "-p", "env", *RUNTIME)
    while not server.requests:
        time.sleep(0.01)
    assert "Waiting" in user("use", "11.8", "-p", "env").stderr
    assert child.communicate() and child.returncode == 0
    assert os.readlink(user.folder / "env/opt/cudaenv/current") == "views/11.8"


@pytest.mark.parametrize("removed", ["11.8", "--all"])
def test_use_that_races_with_remove_leaves_no_dead_selection(user, removed):
    current = user.folder / "env/opt/cudaenv/current"
    for delay in (0, 0.03, 0.06, 0.1):
        for version in ("11.8", "12.4"):
            user("add", version, "-p", "env", *RUNTIME)
        remove = user.start("remove", removed, "-p", "env")
        time.sleep(delay)
        result = user("use", "11.8", "-p", "env", code=None)
        assert remove.communicate() and remove.returncode == 0
        assert result.returncode == 0 or "has no CUDA 11.8" in result.stderr
        assert os.readlink(current) == "views/12.4" if removed == "11.8" else not current.parent.exists()


@pytest.mark.parametrize("damage", ["truncate", "alter", "delete"])
def test_a_damaged_cache_file_is_fetched_again(user, server, damage):
    user("add", "11.8", "-p", "one", *RUNTIME)
    [path] = Path(user.env["CUDAENV_CACHE_DIR"]).glob("packages/libcublas-*/share/ballast")
    good = path.read_bytes()
    path.unlink()
    if damage != "delete":
        path.write_bytes(good[:100] if damage == "truncate" else b"?" + good[1:])
    user("add", "11.8", "-p", "two", *RUNTIME)
    assert (user.folder / "two/opt/cudaenv/toolkits/11.8/share/ballast").read_bytes() == good


def test_verify_finds_silent_damage_and_sync_repairs_the_prefix(user):
    user("add", "11.8", "-p", "env", *RUNTIME)
    assert user.json("cache", "verify")["damaged"] == []
    path = user.folder / "env/opt/cudaenv/toolkits/11.8/share/ballast"
    good, time_ns = path.read_bytes(), path.stat().st_mtime_ns
    path.chmod(0o644)
    path.write_bytes(b"?" + good[1:])
    os.utime(path, ns=(time_ns, time_ns))
    [damaged] = user.json("cache", "verify", code=1)["damaged"]
    assert damaged.startswith("libcublas-")
    user("sync", "-p", "env")
    assert path.read_bytes() == good


def test_prune_drops_only_what_no_prefix_uses(user, server):
    user("add", "11.8", "-p", "kept", *RUNTIME)
    user("add", "12.4", "-p", "gone", *RUNTIME)
    user("remove", "--all", "-p", "gone")
    before = user.json("cache", "info")
    assert before["bytes"] > before["shared_bytes"] > 3_000_000
    pruned = user.json("cache", "prune")
    assert any("libcublas-12" in name for name in pruned["removed"]) and not any(
        "libcublas-11" in name for name in pruned["removed"]
    )
    assert user.json("cache", "info")["bytes"] == before["bytes"] - pruned["freed_bytes"]
    user("add", "11.8", "-p", "again", "--offline", *RUNTIME)


def test_prune_waits_for_a_running_add(user, server):
    server.faults["libcublas-11"] = lambda handler: time.sleep(2) or False
    child = user.start("add", "11.8", "-p", "env")
    while not server.downloads():
        time.sleep(0.01)
    assert "Waiting" in user("cache", "prune").stderr
    assert child.communicate() and child.returncode == 0
    assert "release 11.8" in user("run", "-p", "env", "--", "nvcc").stdout


def publish_one(user, server, payload, unlisted=None, extension=".tar.bz2"):
    entry = record("cuda-libraries", "14.0.0", extension=extension)
    content = unlisted if isinstance(unlisted, bytes) else archive(entry, payload, unlisted)
    channel(server.root / "nvidia/label/cuda-14.0.0", [(entry, content)], sha256=False)
    return user.json("add", "14.0", "-p", "env", *RUNTIME, code=None)


@pytest.mark.parametrize("extension", [".tar.bz2", ".conda"])
@pytest.mark.parametrize("kind", ["parent", "absolute", "link", "absolute link", "garbage", "bomb"])
def test_a_hostile_archive_is_refused(user, editable, tmp_path, kind, extension):
    members = {
        "parent": lambda: {"../../escaped": b"x"},
        "absolute": lambda: {str(tmp_path / "escaped"): b"x"},
        "link": lambda: {"lib": "../..", "lib/escaped": b"x"},
        "absolute link": lambda: {"lib": str(tmp_path), "lib/escaped": b"x"},
        "garbage": lambda: b"BZh9 not an archive",
        "bomb": lambda: {"zeros": bytes(300_000_000)},
    }[kind]()
    assert publish_one(user, editable, {}, members, extension)["error"]["code"] == "bad-archive"
    assert (
        not list(tmp_path.rglob("escaped"))
        and not list(tmp_path.glob("cache/packages/*"))
        and os.listdir(user.folder) == []
    )


def test_link_scripts_never_run(user, editable, tmp_path):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n".encode()
    payload = {f"bin/.cuda-libraries-{kind}-link.sh": script for kind in ("pre", "post")}
    assert publish_one(user, editable, payload)["changed"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["", '{"format": 1, "toolkits": ', "[]", '{"format": 1, "toolkits": {"11.8": {}}}'])
def test_a_damaged_state_is_read_from_its_copy(user, text):
    prefix = user.venv()
    pristine = snapshot(prefix)
    user("add", "11.8", *RUNTIME)
    put(prefix / "opt/cudaenv/state.json", text)
    assert user.json("list")["current"] == "11.8"
    user("remove", "--all")
    assert snapshot(prefix) == pristine


def test_a_state_that_cannot_be_read_loses_nothing(user):
    root = user.venv() / "opt/cudaenv"
    user("add", "11.8", *RUNTIME)
    put(root / "state.json", '{"format": 99}')
    assert user.error("remove", "--all")["code"] == "newer-format"
    for name in ("state.json", "state.copy"):
        put(root / name, "damaged")
    assert user.error("use", "11.8")["code"] == "bad-state"
    for name in ("state.json", "state.copy"):
        (root / name).unlink()
    user.error("use", "11.8")
    assert user.json("sync", "--offline")["packages"] == []


COMMANDS = [
    ["add", "11.8", *RUNTIME],
    ["add", "12.4.0", "--no-optimizer"],
    ["add", "12.4.1", "--with", "nccl", *RUNTIME],
    ["add", "12.6", "--profile", "needed", "--no-optimizer"],
    ["add", "12.7"],
    ["use", "11.8"],
    ["remove", "12.4"],
    ["remove", "11.8"],
    ["remove", "--all"],
    ["sync"],
    ["doctor", "--fix"],
]


@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    commands=st.lists(st.sampled_from(COMMANDS), min_size=1, max_size=6),
    kind=st.sampled_from(["venv", "conda", "absent"]),
)
def test_any_commands_then_remove_all_leave_the_prefix_as_it_was(user, commands, kind):
    if kind == "venv" and not (user.folder / kind).exists():
        standins.torch(user.venv(), "11.8")
        put(site(user.folder / kind) / "nvidia/cudnn/lib/libcudnn_cnn_infer.so.8", "")
    put(user.folder / "conda/conda-meta/history", "")
    put(user.folder / "conda/etc/conda/activate.d/theirs.sh", "")
    before = snapshot(user.folder)
    for words in commands:
        user(*words, "-p", kind, code=None)
    user("remove", "--all", "-p", kind)
    assert snapshot(user.folder) == before

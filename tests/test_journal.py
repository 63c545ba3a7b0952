"""Any command, with any of the user's own changes in between, and a fault at any step of the journal.

The prefix is always in its old state or its new one, `undo` returns the old one, and nothing of the user's is gone.
"""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.support import mock_wheels, standins
from tests.support.injector import FAULTS, Injector
from tests.support.packages import library, put
from tests.support.user import User, contents, site

RUNTIME = ("--profile", "runtime")
COMMANDS = [
    ["add", "12.4.0", *RUNTIME],
    ["add", "12.4.1", "--no-optimizer"],
    ["add", "11.8", *RUNTIME, "--no-optimizer"],
    ["use", "11.8"],
    ["use", "12.4"],
    ["optimizer"],
    ["optimizer", "--release", "0.45.0"],
    ["optimizer", "--release", "0.45.5"],
    ["build", "../kernels", "--gpu", "8.0"],
    ["doctor", "--fix"],
    ["sync"],
    ["remove", "12.4"],
    ["remove", "--all"],
]
FOREIGN = [
    "venv/opt/cudaenv/notes.txt",
    "venv/opt/cudaenv/built/kernels/mine.so",
    "venv/opt/cudaenv/views/12.4/lib64/libmine.so",
    "venv/opt/cudaenv/toolkits/12.4/include/mine.h",
    "venv/etc/cudaenv/mine.sh",
    "SITE/bitsandbytes/mine.py",
]
EDITED = ["venv/bin/activate", "venv/etc/cudaenv/deactivate.sh", "cudaenv.toml"]


@pytest.fixture(scope="module")
def injector():
    running = Injector()
    yield running
    running.close()


@pytest.fixture
def builder(trainer, tmp_path):
    """`trainer`, with a source beside the project whose build gives a library and a wheel."""
    put(tmp_path / "kernels/libk.in", library("libk.so", standins.device_code(80)))
    mock_wheels.wheel(tmp_path / "kernels", "kernels", "1.0", {"kernels/__init__.py": ""})
    (tmp_path / "kernels/kernels-1.0-py3-none-any.whl").rename(tmp_path / "kernels/wheel.in")
    put(tmp_path / "kernels/Makefile", "all:\n\tcp libk.in libk.so && cp wheel.in kernels-1.0-py3-none-any.whl\n")
    return trainer


def sweep(injector, user, words, fault, points):
    """Run a command with a fault at each of `points`, until one comes too late to stop it. Return that last run."""
    old = contents(user.folder)
    for point in points:
        result = injector.run(user, words, fault, point)
        assert injector.run(user, ["list"]).code == 0  # after a kill, any command recovers
        if not result.injected or contents(user.folder) != old:
            return result
    raise AssertionError("the points have no end")


def change(injector, user, words, fault, points):
    """Sweep a command. If it changes anything, check that `undo` and running it again give the old and the new state."""
    old, run = contents(user.folder), lambda *words: injector.run(user, words)
    result = sweep(injector, user, words, fault, points())
    new = contents(user.folder)
    if "the cache could not take what was removed" in result.output:
        # The error hit `remove --all` after its commit, as it moved the history out of the prefix.
        assert (words, fault, result.code) == (["remove", "--all"], "error", 0) and run("undo").code == 1
        assert contents(user.folder) == new
    elif new != old:
        assert run("undo", "--dry-run").code == 0, result.output
        undone = sweep(injector, user, ["undo"], fault, points())
        assert contents(user.folder) == old, undone.output
        again = run(*words)
        assert contents(user.folder) == new, result.output + again.output
    return new != old


SCENARIOS = {
    "first add": ([], COMMANDS[0]),
    "replacing add": ([COMMANDS[0], ["lock"]], COMMANDS[1]),
    "use": ([COMMANDS[2], COMMANDS[1], ["lock"]], ["use", "11.8"]),
    "release over the user's": ([["pip", "bitsandbytes==0.43.1"], ["optimizer"]], COMMANDS[7]),
    "release over ours": ([COMMANDS[7]], COMMANDS[6]),
    "build": ([], COMMANDS[8]),
    "doctor": ([["pip", "bitsandbytes==0.43.1"]], ["doctor", "--fix"]),
    "sync": ([COMMANDS[2], ["toml", 'cuda = "12.4"\nprofile = "runtime"\n']], ["sync"]),
    "remove": ([COMMANDS[2], COMMANDS[1]], ["remove", "12.4"]),
    "remove all": ([["pip", "bitsandbytes==0.43.1"], COMMANDS[6], COMMANDS[8]], ["remove", "--all"]),
}


@pytest.mark.parametrize("fault", ["kill", "error", pytest.param("ctrl-c", marks=pytest.mark.large)])
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_fault_at_every_step_of_each_verb(builder, injector, name, fault):
    before, words = SCENARIOS[name]
    for first, *rest in before:
        if first == "pip":
            mock_wheels.pip_install(builder, *rest)
        elif first == "toml":
            put(builder.folder / "cudaenv.toml", *rest)
        else:
            assert injector.run(builder, [first, *rest]).code == 0
    assert change(injector, builder, words, fault, lambda: itertools.count(1))


def machine(outer, injector, strides):
    class Prefixes(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.user = User(Path(tempfile.mkdtemp(dir=outer.folder.parent)), outer.env)
            self.prefix = mock_wheels.add_torch(self.user.venv())
            self.history = []  # for each change: the state before it, and after it
            self.foreign = {}  # the user's files
            self.lines = {}  # what the user appended to files that cudaenv writes too
            self.release = ""  # of the bitsandbytes that the user installed last
            self.patched = self.has_pandas = False

        def path(self, name):
            return self.user.folder / name.replace("SITE", str(site(self.prefix)))

        @initialize(start=st.sampled_from(COMMANDS[:3]), own_release=st.booleans(), locked=st.booleans())
        def begin(self, start, own_release, locked):
            if own_release:
                self.pip_install("bitsandbytes==0.43.1")
            self.command(start, "kill", 0, 1000)
            if locked:
                assert injector.run(self.user, ["lock"]).code == 0

        @rule(
            words=st.sampled_from(COMMANDS),
            fault=st.sampled_from(FAULTS),
            offset=st.integers(0, 50),
            stride=st.sampled_from(strides),
        )
        def command(self, words, fault, offset, stride):
            old = contents(self.user.folder)
            if change(injector, self.user, words, fault, lambda: itertools.count(1 + offset % stride, stride)):
                self.history.append((old, contents(self.user.folder)))

        @rule()
        def undo(self):
            now, result = contents(self.user.folder), injector.run(self.user, ["undo"])
            after = contents(self.user.folder)
            if result.code:
                assert after == now and not (self.history and self.history[-1][1] == now), result.output
                return
            old, new = self.history.pop()
            if new == now:
                assert after == old
            files = [
                name for name in {*old, *new, *now} if (now.get(name) or old.get(name) or new[name])[1] is not None
            ]
            for name in files:
                expected = now.get(name) if old.get(name) == new.get(name) else old.get(name)
                assert after.get(name) == expected or "stays, since" in result.output, name

        @rule(name=st.sampled_from(FOREIGN))
        def add_a_file(self, name):
            if name not in self.foreign and (name.startswith("venv") or self.path(name).parent.exists()):
                self.foreign[name] = put(self.path(name), os.urandom(8).hex()).read_bytes()

        @rule(name=st.sampled_from(EDITED))
        def edit_a_file(self, name):
            if self.path(name).exists():
                self.lines.setdefault(name, []).append(line := f"# mine {os.urandom(4).hex()}")
                with self.path(name).open("a") as file:
                    file.write(f"\n{line}\n")

        @rule(requirement=st.sampled_from(["bitsandbytes==0.43.1", "bitsandbytes==0.46.1", "pandas"]))
        def pip_install(self, requirement):
            name, _, version = requirement.partition("==")
            mock_wheels.pip_install(self.user, "--reinstall-package", name, requirement)
            if version:
                self.release, self.patched = version, False
            self.has_pandas |= not version

        @rule()
        def patch_the_users_bitsandbytes(self):
            if self.release and mock_wheels.installed(self.prefix) == [self.release]:
                with self.path("SITE/bitsandbytes/__init__.py").open("a") as file:
                    file.write("PATCHED = True\n")
                self.patched = True

        @invariant()
        def nothing_of_the_users_is_gone(self):
            assert {name: self.path(name).read_bytes() for name in self.foreign} == self.foreign
            for name, lines in self.lines.items():
                assert all(line in self.path(name).read_text() for line in lines)
            assert len(mock_wheels.installed(self.prefix)) <= 1
            assert not self.has_pandas or mock_wheels.installed(self.prefix, "numpy")

        def teardown(self):
            result = injector.run(self.user, ["remove", "--all"])
            assert result.code == 0, result.output
            self.nothing_of_the_users_is_gone()
            assert mock_wheels.installed(self.prefix) == ([self.release] if self.release else [])
            assert not self.patched or "PATCHED" in self.path("SITE/bitsandbytes/__init__.py").read_text()
            left = [name for name, (_, content, _) in contents(self.user.folder).items() if content is not None]
            assert {name for name in left if "cudaenv/" in name} <= {*self.foreign, *self.lines}
            shutil.rmtree(self.user.folder)

    return Prefixes


@pytest.mark.parametrize(
    ("examples", "strides"), [(12, [7, 11]), pytest.param(25, [1], marks=pytest.mark.large)], ids=["some", "every"]
)
def test_any_commands_among_the_users_own_changes(builder, injector, examples, strides):
    chosen = settings(
        max_examples=int(os.environ.get("TEST_EXAMPLES", examples)),
        stateful_step_count=15,
        deadline=None,
        derandomize="TEST_EXAMPLES" not in os.environ,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine(builder, injector, strides), settings=chosen)

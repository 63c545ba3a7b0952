"""What the first release stored opens whole. That release is installed from git history, and does the storing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import standins
from tests.support.mock_wheels import installed, pip_install
from tests.support.packages import library, put
from tests.support.user import CUDAENV, contents, site, snapshot

FIRST_RELEASE = "5262bf7"
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """The variables under which `python -m cudaenv` is the first release."""
    if subprocess.run(["git", "cat-file", "-e", FIRST_RELEASE], cwd=ROOT, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this clone lacks the first release's commit")
    folder = tmp_path_factory.mktemp("first-release")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}@{FIRST_RELEASE}"], check=True, capture_output=True)
    return {"PYTHONPATH": folder}


@pytest.fixture
def old(trainer, first_release):
    assert trainer("--version", env=first_release).stdout == "cudaenv 0.1.0\n"
    return lambda *words: trainer(*words, env=first_release)


@pytest.fixture
def stored(trainer, old, server):
    """A project with all that the first release could store. Returns the venv as it was before."""
    pip_install(trainer, "--no-deps", "bitsandbytes==0.43.1")
    put(site(trainer.folder / "venv") / "bitsandbytes/__init__.py", "patched = True")
    put(trainer.folder / "kernels/libk.in", library("libk.so", standins.device_code(80)))
    put(trainer.folder / "kernels/Makefile", "all:\n\tcp libk.in libk.so\n")
    pristine = snapshot(trainer.folder / "venv")
    old("add", "11.8", "--profile", "runtime", "--no-optimizer")
    old("add", "12.4", "--with", "nccl", "--gpu", "8.0", "--no-optimizer")
    old("optimizer", "--release", "0.45.0")
    old("lock")
    old("build", "kernels")
    server.requests.clear()
    trainer.env.update(PIP_FIND_LINKS=None, UV_CONFIG_FILE=None, UV_OFFLINE="1")
    return pristine


def test_a_prefix_works_syncs_and_is_removed_whole(trainer, stored, server):
    prefix = trainer.folder / "venv"
    project = {name: (trainer.folder / name).read_bytes() for name in ("cudaenv.toml", "cudaenv.lock")}
    assert [held["version"] for held in trainer.json("list")["toolkits"]] == ["11.8.0", "12.4.1"]
    assert "release 12.4" in trainer("run", "nvcc").stdout and trainer.findings() == []
    for words in (
        ["use", "11.8"],
        ["undo"],
        ["sync", "--locked", "--offline"],
        ["sync", "--offline"],
        ["lock", "--offline"],
    ):
        trainer(*words)
        assert "/views/" in trainer.run("bash", "-c", "source venv/bin/activate; ls -d $CUDA_HOME").stdout
        trainer.run("venv/bin/python", "-c", "import bitsandbytes")
    assert {name: (trainer.folder / name).read_bytes() for name in project} == project
    assert json.loads((prefix / "opt/cudaenv/state.json").read_text())["format"] == 2
    assert trainer.json("sync", "--offline")["changed"] is False
    trainer("remove", "--all")
    assert server.requests == [] and installed(prefix) == ["0.43.1"]
    numpy = {name for name in snapshot(prefix) if "numpy" in name or "f2py" in name}  # the restored copy requires it
    assert {name: found for name, found in snapshot(prefix).items() if name not in numpy} == stored


def test_the_first_change_can_be_undone_and_the_first_release_still_opens_the_result(trainer, stored, old):
    before = contents(trainer.folder)
    trainer("remove", "--all")
    trainer("undo")
    assert contents(trainer.folder) == before
    assert "12.4.1" in old("list").stdout


def test_its_cache_and_remembered_request_restore_a_deleted_env(trainer, stored, server):
    for name in ("cudaenv.toml", "cudaenv.lock"):
        (trainer.folder / name).unlink()
    shutil.rmtree(trainer.folder / "venv")
    trainer.venv()
    trainer("cache", "verify")
    trainer("sync", "--offline")
    assert (trainer.folder / "venv/opt/cudaenv/built/kernels/libk.so").exists()
    assert trainer.json("list")["current"] == "12.4"
    trainer("add", "11.8", "-p", "other", "--profile", "runtime", "--offline")
    assert server.requests == []
    assert not (trainer.folder / "other/opt/cudaenv/current/lib64/libcublas.so.11").stat().st_mode & 0o222


def test_its_hooks_are_told_from_edited_ones_also_after_a_move(trainer, old):
    old("add", "11.8", "-p", "one/env")
    (trainer.folder / "one").rename(trainer.folder / "two")
    edited = trainer.folder / "two/env/etc/cudaenv/deactivate.fish"
    edited.write_text(edited.read_text() + "# mine\n")
    mine = put(trainer.folder / "two/env/opt/cudaenv/current/lib64/libcudnn.so.8", "mine").resolve()
    link = mine.parents[1] / "include/NvInfer.h"
    link.symlink_to("../../../../../lib/python3.11/site-packages/tensorrt/NvInfer.h")
    trainer("sync", "-p", "two/env", "--offline")
    assert "/two/env/" in trainer.run("sh", "-c", ". two/env/etc/cudaenv/activate.sh; nvcc").stdout
    trainer("remove", "--all", "-p", "two/env")
    assert sorted(path for path in (trainer.folder / "two").rglob("*") if not path.is_dir()) == [edited, link, mine]


def test_a_wheel_that_the_user_reinstalled_after_it_is_theirs(trainer, old):
    old("optimizer")
    pip_install(trainer, "--reinstall-package", "bitsandbytes", "bitsandbytes==0.51.0")
    trainer("remove", "--all")
    assert installed(trainer.folder / "venv") == ["0.51.0"]


def test_its_hooks_work_until_they_are_renewed_and_its_activation_is_undone(trainer, old):
    old("add", "12.4", "--no-optimizer")
    home = ["venv/bin/python", "-c", "import os; print(os.environ.get('CUDA_HOME'))"]
    assert trainer.run(*home).stdout == "None\n"
    assert trainer.findings() == [] and "not-activated" in trainer.findings(severity="warning")
    script = 'source venv/bin/activate; "$@" >&2; source venv/bin/activate; deactivate; env'
    left = trainer.run("bash", "--norc", "-ic", script, "-", *CUDAENV, "doctor", "--fix").stdout
    assert "opt/cudaenv" not in left and "_CUDAENV" not in left
    assert trainer.run(*home).stdout.endswith("views/12.4\n")

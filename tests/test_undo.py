"""`undo`. test_journal.py tries it after every verb, and with faults."""

import os
import shutil

import pytest

from tests.support.mock_wheels import installed, pip_install
from tests.support.packages import put
from tests.support.user import contents, site
from tests.test_commands import mounted

RUNTIME = ("--profile", "runtime", "--no-optimizer")


def test_undo_goes_back_step_by_step_with_no_network_and_no_cache(trainer, server):
    pip_install(trainer, "bitsandbytes==0.43.1")
    put(trainer.folder / "cudaenv.toml", "# ours\n")
    states = []
    for words in (
        ["add", "12.4.0", "--profile", "runtime"],
        ["add", "11.8", *RUNTIME],
        ["use", "12.4"],
        ["optimizer", "--release", "0.45.5"],
        ["add", "12.4.1"],
        ["remove", "11.8"],
    ):
        states.append(contents(trainer.folder))
        trainer(*words)
    shutil.rmtree(trainer.env["CUDAENV_CACHE_DIR"])
    server.requests.clear()
    for state in reversed(states):
        now, plan = contents(trainer.folder), trainer.json("undo", "--dry-run")
        assert contents(trainer.folder) == now
        assert trainer.json("undo", env={"PATH": "/nowhere"})["actions"] == plan["actions"] != []
        assert contents(trainer.folder) == state
    assert trainer.error("undo")["code"] == "nothing-to-undo"
    assert server.requests == [] and not (trainer.folder / "venv/opt").exists()


def test_remove_all_can_be_undone_also_behind_a_later_add(user):
    user("add", "11.8", "-p", "env")
    before = contents(user.folder)
    user("remove", "--all", "-p", "env")
    assert os.listdir(user.folder) == [] and user.json("list", "-p", "env")["undo"]["changes"] == 2
    user("add", "12.4", "-p", "env")
    for _ in range(2):
        user("undo", "-p", "env")
    assert contents(user.folder) == before and "release 11.8" in user("run", "-p", "env", "nvcc").stdout
    assert [found["present"] for found in user.json("list", "--all")["prefixes"]] == [True]


def test_remove_all_does_not_offer_an_undo_that_the_cache_could_not_keep(user):
    user("add", "11.8", "-p", "env")
    put(user.folder.parent / "not-a-folder", "")
    result = user("remove", "--all", "-p", "env", env={"CUDAENV_CACHE_DIR": user.folder.parent / "not-a-folder/cache"})
    assert "this cannot be undone" in result.stderr and "cudaenv undo" not in result.stdout
    assert os.listdir(user.folder) == []


def test_undo_works_between_file_systems(user):
    put(user.folder / "cudaenv.toml", 'prefix = "disk/env"\n')
    steps = "add 11.8", "add 12.4", "remove --all", "undo", "undo"
    result = mounted(user, "size=50m", " && ".join(f"cudaenv {step}" for step in steps) + " && cudaenv run nvcc")
    assert result.returncode == 0 and "release 11.8" in result.stdout, result.stderr
    assert "12.4" not in (user.folder / "cudaenv.toml").read_text()


def test_a_dry_run_names_what_the_real_run_removes(trainer):
    pip_install(trainer, "bitsandbytes==0.43.1")
    trainer("add", "12.4.0", "--profile", "runtime")
    for words, removal in (
        (["add", "12.4.1"], "replace CUDA 12.4.0 (runtime) with CUDA 12.4.1 (runtime)"),
        (["optimizer", "--release", "0.45.5"], "replace bitsandbytes 0.43.1 with bitsandbytes 0.45.5"),
        (["remove", "--all"], "replace bitsandbytes 0.45.5 with your bitsandbytes 0.43.1"),
    ):
        before, plan = contents(trainer.folder), trainer.json(*words, "--dry-run")["actions"]
        assert removal in trainer(*words, "--dry-run").stdout and contents(trainer.folder) == before
        assert trainer.json(*words)["actions"] == plan
        trainer("undo")
        assert removal in trainer(*words).stdout


@pytest.mark.parametrize(
    "name", ["venv/bin/activate", "cudaenv.toml", "SITE/numpy/__init__.py", "venv/opt/cudaenv/current/lib64/mine.so"]
)
def test_undo_refuses_where_the_user_has_changed_the_same_thing(trainer, name):
    put(trainer.folder / "cudaenv.toml", "")
    trainer("add", "--profile", "runtime")
    path = trainer.folder / name.replace("SITE", str(site(trainer.folder / "venv")))
    with path.open("a") as file:
        file.write("# mine\n")
    before = contents(trainer.folder)
    error = trainer.error("undo")
    assert error["code"] == "changed-since" and path.name in error["cause"] and contents(trainer.folder) == before


def test_undo_leaves_a_wheel_that_is_needed_and_refuses_to_break_a_newcomer(trainer):
    prefix = trainer.folder / "venv"
    trainer("optimizer", "--release", "0.45.0")
    trainer("optimizer", "--release", "0.45.5")
    pip_install(trainer, "pandas", "peft")
    assert "peft" in trainer.error("undo")["cause"]
    shutil.rmtree(site(prefix) / "peft-0.14.0.dist-info")
    trainer("undo")
    assert "numpy stays, since it is needed by pandas" in trainer("undo").stdout
    assert installed(prefix) == [] and trainer.run("venv/bin/python", "-c", "import pandas")


def test_forget_frees_what_list_counts_and_ten_changes_are_kept(user):
    for version in ("11.8", "12.4"):
        user("add", version, "-p", "env", *RUNTIME)
    for version in ("11.8", "12.4") * 5:
        user("use", version, "-p", "env")
    user("remove", "11.8", "-p", "env")
    kept = user.json("list", "-p", "env")["undo"]
    assert kept["changes"] == 10 and kept["bytes"] > 3_000_000 and "10 changes, 3." in user("list", "-p", "env").stdout
    assert not [name for name in user.json("cache", "prune")["removed"] if "libcublas-11" in name]
    assert user.json("undo", "--forget", "--dry-run", "-p", "env")["freed_bytes"] == kept["bytes"]
    before = contents(user.folder)
    assert user.json("undo", "--forget", "-p", "env")["forgotten"] == 10 and contents(user.folder) == before
    assert [name for name in user.json("cache", "prune")["removed"] if "libcublas-11" in name]
    assert user.error("undo", "-p", "env")["code"] == "nothing-to-undo"


def test_undoing_the_first_change_to_a_remade_env_keeps_its_remembered_request(user):
    user("add", "11.8", "-p", user.venv(), *RUNTIME)
    shutil.rmtree(user.folder / "venv")
    user("add", "12.4", "-p", user.venv(), *RUNTIME)
    user("undo")
    assert user.json("sync")["cuda"] == "11.8"


def test_undo_goes_on_where_other_tools_have_taken_a_part_back(trainer):
    put(trainer.folder / "cudaenv.toml", "# ours\n")
    before = contents(trainer.folder)
    trainer("optimizer")
    trainer.run("uv", "pip", "uninstall", "--python", "venv", "numpy")
    put(trainer.folder / "cudaenv.toml", "# ours\n")
    (trainer.folder / "venv/.lock").unlink()  # uv's
    trainer.venv()
    trainer("undo")
    assert contents(trainer.folder) == before


def test_undoing_remove_all_does_not_break_a_newcomer(trainer):
    pip_install(trainer, "bitsandbytes==0.46.1")
    trainer("optimizer", "--release", "0.45.0")
    trainer("remove", "--all")
    pip_install(trainer, "peft")
    assert "peft" in trainer.error("undo")["cause"]
    assert "peft requires bitsandbytes>=0.45.5" in trainer("optimizer", "--release", "0.45.0").stderr


def test_undo_in_a_hard_linked_copy_leaves_the_originals_history(user):
    for version in ("11.8", "12.4"):
        user("add", version, "-p", "a", *RUNTIME)
    user.run("cp", "-al", "a", "b")
    for name in ("b", "a"):
        user("undo", "-p", name)
        assert [held["cuda"] for held in user.json("list", "-p", name)["toolkits"]] == ["11.8"]


def test_a_login_in_the_projects_file_is_not_copied_into_the_history(user):
    user("add", "11.8", "-p", "env", "--profile", "runtime")
    user("lock", "-p", "env")
    manifest = user.folder / "cudaenv.toml"
    manifest.write_text(manifest.read_text() + "# our mirror: https://me:s3cret-word@example.org/conda\n")
    assert "login" in user("add", "12.4", "--profile", "runtime").stderr
    assert user.run("grep", "-rl", "s3cret-word", "..").stdout == "../project/cudaenv.toml\n"
    after = manifest.read_text()
    user("undo")
    assert user.json("list")["current"] == "11.8" and manifest.read_text() == after

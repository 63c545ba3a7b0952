"""Activation through real shells, conda, micromamba and Lmod."""

import json
import os
import re
import shlex
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudaenv.activation import fish, sh, variables
from tests.support.user import CUDAENV, DUMP, VARIABLES, snapshot

SHELLS = ["bash", "dash", "zsh", "fish"]
AWKWARD = "my 'env' \"$(touch pwned)\" `x` $HOME \\ é🙂*"
NOISE = ("_", "SHLVL", "PWD", "OLDPWD", "PS1")


def dumps(user, shell, *steps, env=None, interactive=False):
    """Run `steps` and return the environment after each. "source" and "export" are spelt for the shell."""
    is_fish = shell.endswith("fish")
    lines = [] if is_fish or interactive else ["set -eu"]
    for step in ("true", *steps):
        lines += [step if is_fish else step.replace("source ", ". "), DUMP]
    flags = {"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"]}.get(os.path.basename(shell), [])
    result = user.run(shell, *flags, *["-i"] * interactive, "-c", "\n".join(lines), env=env)
    assert interactive or result.stderr == ""
    return [{k: v for k, v in json.loads(line).items() if k not in NOISE} for line in result.stdout.splitlines()]


def source(shell, path):
    return f"source {fish.quote(f'{path}.fish')}" if shell == "fish" else f"source {shlex.quote(f'{path}.sh')}"


def venv_source(shell, prefix):
    return f"source {prefix}/bin/activate" + ".fish" * (shell == "fish")


def chosen(env):
    return {name: env.get(name) for name in VARIABLES}


@pytest.mark.parametrize("shell", SHELLS)
def test_activation_is_repeatable_and_undone_exactly(user, program, shell):
    user("add", "12.4", "-p", AWKWARD)
    hooks = user.folder / AWKWARD / "etc/cudaenv"
    on, off = source(shell, hooks / "activate"), source(shell, hooks / "deactivate")
    for value in (None, "", "/opt/mine", "/a::/b c:"):
        start = {"LD_LIBRARY_PATH": value, "CUDA_HOME": value, "CUDACXX": value, "CC": "mine"}
        before, once, twice, after, again = dumps(user, program(shell), on, on, off, off, env=start)
        assert once == twice and before == after == again
        assert once["CUDA_HOME"] == f"{user.folder}/{AWKWARD}/opt/cudaenv/views/12.4" and once["CC"] == "mine"
        assert once["LD_LIBRARY_PATH"].split(":")[5:] == (value.split(":") if value else [])
        ran = json.loads(
            user("run", "-p", AWKWARD, "--", "sh", "-c", DUMP, env={**start, "PATH": before["PATH"]}).stdout
        )
        assert chosen(ran) == chosen(once)
    assert "release 12.4" in user("run", "-p", AWKWARD, "--", "nvcc").stdout
    assert not (user.folder / "pwned").exists()


@pytest.mark.parametrize("shell", SHELLS)
def test_deactivating_keeps_what_the_user_added(user, program, shell):
    user("add", "11.8", "-p", "env")
    hooks = user.folder / "env/etc/cudaenv"
    edit = 'export LD_LIBRARY_PATH="/first:$LD_LIBRARY_PATH:/last" CUDA_HOME=/mine'
    *_, after = dumps(
        user, program(shell), source(shell, hooks / "activate"), edit, source(shell, hooks / "deactivate")
    )
    assert (after["LD_LIBRARY_PATH"], after["CUDA_HOME"], after.get("CUDA_PATH")) == ("/first:/last", "/mine", None)


@pytest.mark.parametrize("shell", SHELLS)
def test_venvs_carry_the_hook_and_leave_nothing_behind(user, program, shell):
    first, second = user.venv("first"), user.uv_venv(name="second")
    user("add", "11.8", "-p", first)
    user("add", "12.4", "-p", second)
    steps = [venv_source(shell, first), venv_source(shell, first), venv_source(shell, second), "deactivate"]
    before, once, twice, moved, after = dumps(user, program(shell), *steps, env={"OSTYPE": "linux"})  # uv reads it
    assert once == twice and chosen(before) == chosen(after)
    assert not any(name.startswith("_CUDAENV") for name in after)
    assert not any(str(first) in value for value in moved.values())
    for prefix, activated in ((first, once), (second, moved)):
        direct = dumps(user, program(shell), source(shell, prefix / "etc/cudaenv/activate"))[1]
        ran = json.loads(user("run", "-p", prefix, "--", "sh", "-c", DUMP, env={"PATH": before["PATH"]}).stdout)
        assert chosen(activated) == chosen(direct) == chosen(ran)


@pytest.mark.parametrize("tool", ["conda", "micromamba"])
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_conda_runs_the_hooks(user, program, conda_tools, tool, shell):
    for name, version in (("first", "11.8"), ("second", "12.4")):
        for folder in ("conda-meta", "bin"):
            (user.folder / name / folder).mkdir(parents=True)
        (user.folder / name / "conda-meta/history").touch()
        user("add", version, "-p", name)
    env = {
        "PATH": f"{user.folder}/root/condabin:/usr/bin:/bin",
        "MAMBA_ROOT_PREFIX": user.folder / "root",
        "CONDA_AUTO_ACTIVATE": "false",
    }
    hook = (
        f"{conda_tools}/conda shell.{shell} hook"
        if tool == "conda"
        else f"{conda_tools}/micromamba shell hook -s {shell}"
    )
    setup = f"{hook} | source" if shell == "fish" else f'set +eu; eval "$({hook})"'
    steps = [
        f"{tool} activate ./first",
        f"{tool} activate ./first",
        f"{tool} activate ./second",
        f"{tool} deactivate",
        f"{tool} deactivate",
    ]
    _, before, once, twice, moved, back, after = dumps(user, program(shell), setup, *steps, env=env)
    after["PATH"] = ":".join(dict.fromkeys(after["PATH"].split(":")))  # micromamba adds its condabin again
    before["PATH"] = ":".join(dict.fromkeys(before["PATH"].split(":")))
    assert chosen(once) == chosen(twice) == chosen(back) and chosen(before) == chosen(after)
    assert "/first/" not in "".join(chosen(moved).values())
    ran = json.loads(user("run", "-p", "first", "--", "sh", "-c", DUMP, env={"PATH": before["PATH"]}).stdout)
    assert chosen(ran) == chosen(once)
    assert "release 11.8" in user.run(conda_tools / tool, "run", "-p", user.folder / "first", "nvcc", env=env).stdout


def test_a_venv_on_top_of_a_conda_env_hands_back_to_it(user, program):
    user("add", "11.8", "-p", "base")
    user("add", "12.4", "-p", user.venv())
    steps = ["source base/etc/conda/activate.d/cudaenv.sh", "source venv/bin/activate", "deactivate"]
    _, conda, venv, back = dumps(user, program("bash"), *steps, env={"CONDA_PREFIX": user.folder / "base"})
    assert venv["CUDA_HOME"].endswith("12.4") and chosen(back) == chosen(conda)


@pytest.mark.parametrize("shell", SHELLS)
def test_an_interactive_shell_follows_use_and_a_script_does_not(user, program, shell):
    user("add", "11.8", "-p", "env")
    steps = [
        source(shell, user.folder / "env/etc/cudaenv/activate"),
        f"{shlex.join(CUDAENV)} use 11.8 -p env >/dev/null",
        "nvcc > said",
    ]
    for interactive, release in ((True, "11.8"), (False, "12.4")):
        user("add", "12.4", "-p", "env")
        dumps(user, program(shell), *steps, interactive=interactive)
        assert f"release {release}" in (user.folder / "said").read_text()


def test_a_moved_project_runs_at_once_and_sync_mends_its_hooks(user, server, program):
    user("add", "11.8", "-p", user.venv("old/venv"))
    shutil.move(user.folder / "old", user.folder / "new")
    shutil.rmtree(user.env["CUDAENV_CACHE_DIR"])
    server.requests.clear()
    assert "/new/venv/" in user("run", "-p", "new/venv", "--", "nvcc").stdout
    assert user.findings("-p", "new/venv") == ["hook-lost"]
    user("sync", "-p", "new/venv")
    assert "/new/venv/" in dumps(user, program("dash"), "source new/venv/etc/cudaenv/activate.sh")[1]["CUDA_HOME"]
    assert server.requests == []


@pytest.mark.parametrize("shell", SHELLS)
def test_a_copied_env_activates_itself_and_not_the_original(user, program, shell):
    original, copy = user.venv("one/venv"), user.folder / "two/venv"
    user("add", "11.8", "-p", original)
    shutil.copytree(original.parent, copy.parent, symlinks=True)
    for script in copy.glob("bin/activate*"):  # as in a relocatable venv, it knows its own place
        script.write_text(re.sub(rf"(VIRTUAL_ENV[= ]['\"]?){original}", rf"\g<1>{copy}", script.read_text()))
    ways = [venv_source(shell, copy), *[source(shell, "two/venv/etc/cudaenv/activate")] * (shell != "dash")]
    for way in ways:
        _, active = dumps(user, program(shell), way)
        assert str(copy) in active["CUDA_HOME"] and "/one/" not in "".join(chosen(active).values())


@pytest.mark.parametrize("name", ["env", "my env $x [é]"])
def test_lmod_loads_and_unloads_the_modulefile(user, program, name):
    program("/usr/share/lmod/lmod/libexec/lmod")
    user.env["PATH"] = "/usr/local/bin:/usr/bin"  # Lmod drops repeated entries
    user("add", "12.4", "-p", name)
    (user.folder / "modules").mkdir()
    (user.folder / "modules/cuda.lua").write_text(user("env", "-p", name, "--format", "module").stdout)
    steps = [
        "set +eu; source /usr/share/lmod/lmod/init/bash; module use modules",
        "module load cuda",
        "module unload cuda",
    ]
    _, before, loaded, after = dumps(user, program("bash"), *steps, env={"CUDA_HOME": "/mine"})
    assert chosen(loaded) == user.json("env", "-p", name) and chosen(after) == chosen(before)


def test_env_prints_the_same_in_every_format(user, program):
    user("add", "12.4", "-p", "env")
    expected = json.loads(user("env", "-p", "env", "--format", "json").stdout)
    assert (
        dict(line.split("=", 1) for line in user("env", "-p", "env", "--format", "dotenv").stdout.splitlines())
        == expected
    )
    command = shlex.join([*CUDAENV, "env", "-p", "env"])
    assert chosen(dumps(user, program("dash"), f'eval "$({command})"')[1]) == expected
    assert chosen(dumps(user, program("fish"), f"{command} --format fish | source")[1]) == expected
    assert user("env", "-p", "absent", code=1).stdout == ""


def test_wsls_driver_folder_is_added_where_it_exists(user, program):
    user("add", "12.4", "-p", "env")
    script = f"mount -t overlay -o lowerdir=extra:/usr/lib none /usr/lib && . env/etc/cudaenv/activate.sh && {DUMP} && . env/etc/cudaenv/deactivate.sh && {DUMP}"
    (user.folder / "extra/wsl/lib").mkdir(parents=True)
    result = user.run("unshare", "-rm", "sh", "-c", script, code=None)
    if "mount" in result.stderr or "unshare" in result.stderr:
        pytest.skip("this user cannot mount an overlay")
    active, after = map(json.loads, result.stdout.splitlines())
    assert active["LD_LIBRARY_PATH"].endswith(":/usr/lib/wsl/lib") and "LD_LIBRARY_PATH" not in after


def test_remove_all_restores_a_venv_that_the_user_edited_meanwhile(user):
    prefix = user.venv()
    before = snapshot(prefix)
    user("add", "11.8")
    with (prefix / "bin/activate").open("a") as file:
        file.write("export MINE=1")
    user("remove", "--all")
    mode, content, _ = before["bin/activate"]
    assert snapshot(prefix) == {**before, "bin/activate": (mode, content + b"export MINE=1", False)}


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.text(st.sampled_from(" \t\n'\"`$\\*?[]{}()!#&|<>~%=-é🙂a"), min_size=1, max_size=12))
def test_any_prefix_name_survives_every_shell(plain, program, name):
    prefix = plain.folder / f"p{name}"
    view = prefix / "opt/cudaenv/views/12.4"
    for folder in (view / "bin/nvcc", view / "run/0-python3.12/nvidia/cublas/lib", prefix / "bin"):
        folder.mkdir(parents=True, exist_ok=True)
    (view / "version").write_text("12.4\n")
    for shell in SHELLS:
        renderer = fish if shell == "fish" else sh
        (plain.folder / "on").write_text(renderer.activate(prefix, view))
        (plain.folder / "off").write_text(renderer.deactivate())
        before, active, after = dumps(plain, program(shell), "source ./on", "source ./off")
        assert active == variables.apply(before, prefix, view)
        assert after == variables.undo(active) == before

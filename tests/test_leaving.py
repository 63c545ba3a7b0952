"""Going from an env with cudaenv straight to one without."""

import json

import pytest

from tests.support.packages import put
from tests.support.terminal import Terminal
from tests.support.user import DUMP
from tests.test_shells import chosen, dumps, source, venv_source

WATCHED = ["bash", "zsh", "fish"]


def traces(env):
    return {name: value for name, value in env.items() if name.startswith("_CUDAENV") or "opt/cudaenv" in value}


@pytest.fixture
def venvs(user):
    user("add", "12.4", "-p", user.venv("first"))
    user.env.update(OSTYPE="linux", CUDA_HOME="/mine")  # uv's script reads the first
    return user.folder / "first", user.venv("plain"), user.uv_venv(name="uv")


@pytest.mark.parametrize("shell", WATCHED)
def test_the_next_venv_gets_nothing_in_a_terminal(user, program, venvs, shell):
    first, *others = venvs
    with Terminal(user, program(shell)) as terminal:
        before = terminal.variables()
        for other in others:
            alone = terminal.variables(terminal.activate(other))
            assert traces(terminal.variables(terminal.activate(first)))
            moved = terminal.variables(terminal.activate(other))
            assert traces(moved) == {} and chosen(moved) == chosen(alone)
        assert chosen(terminal.variables("deactivate")) == chosen(before)
        assert "cudaenv" not in terminal.output("functions -an" if shell == "fish" else "typeset -f")
    assert user.error("remove", "--all", env={**moved, "VIRTUAL_ENV": None})["code"] == "no-prefix"


@pytest.mark.parametrize("shell", WATCHED)
def test_the_next_venv_gets_nothing_in_a_script_or_a_function(user, program, venvs, shell):
    first, plain, _ = venvs
    enter = venv_source(shell, plain)
    function = f"function enter; {enter}; end; enter" if shell == "fish" else f"enter() {{ {enter}; }}; enter"
    found = dumps(user, program(shell), enter, venv_source(shell, first), enter, venv_source(shell, first), function)
    assert chosen(found[1]) == chosen(found[3]) == chosen(found[5]) and traces(found[3]) == traces(found[5]) == {}


@pytest.mark.parametrize("shell", ["dash", *WATCHED])
def test_a_launcher_that_is_started_from_the_first_env_leaves_it(user, program, venvs, shell):
    first, plain, _ = venvs
    put(user.folder / "mine.bash", "export MINE=read")
    put(user.folder / "launcher", f"#!/bin/bash\nset -eu\n{DUMP} > before\n. {plain}/bin/activate\n{DUMP} > after")
    steps = venv_source(shell, first), "./launcher", "deactivate"
    *_, active, left = dumps(user, program(shell), *steps, env={"BASH_ENV": "$PWD/mine.bash"})
    before, after = (json.loads((user.folder / name).read_text()) for name in ("before", "after"))
    assert chosen(before) == chosen(active) and traces(after) == {} and after["CUDA_HOME"] == "/mine"
    assert before["MINE"] == "read" and after["BASH_ENV"] == left["BASH_ENV"] == "$PWD/mine.bash"


@pytest.mark.parametrize("prompt", ["'echo $? >> log;'", "('echo $? >> log' true)"])
def test_the_users_traps_and_prompt_commands_stay(user, program, venvs, prompt):
    first, plain, _ = venvs
    with Terminal(user, program("bash")) as terminal:
        terminal.type(f'PROMPT_COMMAND={prompt}; for s in RETURN DEBUG URG EXIT; do trap "echo $s >> traps" $s; done')
        settings = "{ trap -p; declare -p PROMPT_COMMAND; declare -F hash cudaenv; }"
        before = terminal.output(settings)
        terminal.type(terminal.activate(first))
        assert terminal.output("trap -p") in before
        terminal.child.sendline("(exit 7)")
        terminal.type(terminal.activate(plain))
        assert terminal.output(settings) == before and "7\n" in (user.folder / "log").read_text()


def test_the_watch_keeps_the_last_status_and_word_and_the_users_functions(user, program, venvs):
    with Terminal(user, program("bash")) as terminal:
        terminal.type("hash() { echo mine; }; " + terminal.activate(venvs[0]))
        terminal.child.sendline("false word")
        terminal.type('echo "$? $_ $(hash)" > seen')
        assert (user.folder / "seen").read_text() == "1 word mine\n"
        terminal.type(terminal.activate(venvs[1]))
        assert traces(terminal.variables()) == {} and terminal.output("hash") == "mine\n"


@pytest.mark.parametrize("tool", ["conda", "micromamba"])
@pytest.mark.parametrize("shell", WATCHED)
def test_conda_envs_and_venvs_in_any_order(user, program, conda_tools, venvs, tool, shell):
    for name in ("ours", "other"):
        put(user.folder / name / "conda-meta/history", "")
        put(user.folder / name / "bin/python3", "")
    (user.folder / "ours/bin/python3").unlink()
    user("add", "11.8", "-p", "ours")
    root = user.folder / "root"
    env = {"PATH": f"{root}/condabin:/usr/bin:/bin", "MAMBA_ROOT_PREFIX": root, "CONDA_AUTO_ACTIVATE": "false"}
    hook = f"{conda_tools}/" + (f"conda shell.{shell} hook" if tool == "conda" else f"micromamba shell hook -s {shell}")
    setup = f"{hook} | source" if shell == "fish" else f'set +eu; eval "$({hook})"'
    ours, other, back = f"{tool} activate ./ours", f"{tool} activate ./other", f"{tool} deactivate"
    steps = [
        (ours, "11.8"),
        (other, ""),
        (back, "11.8"),
        (venv_source(shell, venvs[1]), ""),
        ("deactivate", "11.8"),
        (f"{tool} activate --stack ./other", ""),
        (back, "11.8"),
        (back, ""),
        (venv_source(shell, venvs[0]), "12.4"),
        (other, ""),
        (back, "12.4"),
    ]
    found = dumps(user, program(shell), setup, *(step for step, _ in steps), env=env)[2:]
    for (step, minor), variables in zip(steps, found, strict=True):
        variables.pop("_OLD_VIRTUAL_PATH", None)
        assert variables["CUDA_HOME"].endswith(minor or "/mine"), step
        assert variables["PATH"].count("opt/cudaenv") == bool(minor) and (minor or traces(variables) == {}), step
    assert "/ours/" not in found[1]["PATH"]


@pytest.mark.parametrize("shell", WATCHED)
def test_a_toolkit_in_a_plain_folder_serves_the_next_env(user, program, shell):
    user("add", "12.4", "-p", "cuda")
    steps = [
        venv_source(shell, user.venv("one")),
        source(shell, "cuda/etc/cudaenv/activate"),
        venv_source(shell, user.venv("two")),
    ]
    *_, active = dumps(user, program(shell), *steps)
    assert active["CUDA_HOME"].endswith("views/12.4") and active["PATH"].count("views/12.4/bin") == 1


def test_a_venvs_nvcc_gives_way_to_a_conda_env_on_top_and_to_a_toolkit_without_one(user, venvs):
    put(user.folder / "system/nvcc", "#!/bin/sh\necho system")
    path = f"{venvs[0]}/bin:{user.folder}/system:/usr/bin:/bin"
    assert "release 12.4" in user.run("sh", "-c", "nvcc", env={"PATH": f"{path}:/c/bin", "CONDA_PREFIX": "/c"}).stdout
    assert user.run("sh", "-c", "nvcc", env={"PATH": f"/c/bin:{path}", "CONDA_PREFIX": "/c"}).stdout == "system\n"
    user("add", "11.8", "--profile", "runtime", "-p", "first")
    user("use", "12.4", "-p", "first")
    assert user.run("first/etc/cudaenv/run", "--cuda", "11.8", "nvcc", env={"PATH": path}).stdout == "system\n"


def test_strict_options_and_readonly_names(user, program, venvs):
    names = " ".join(f"{name}=1" for name in ("now", "list", "prefix", "env", "view", "folder", "code"))
    script = f"set -eu; readonly {names}; . first/bin/activate; hash ls; . plain/bin/activate; echo $CUDA_HOME"
    for flags in ([], ["-i"]):
        for prompt in (None, "true"):
            assert user.run("bash", "--norc", *flags, "-c", script, env={"PROMPT_COMMAND": prompt}).stdout == "/mine\n"


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize("envrc", [". {0}/bin/activate", "export VIRTUAL_ENV={0}; PATH_add {0}/bin"])
def test_direnv_takes_the_shell_to_another_env_and_back(user, program, venvs, shell, envrc):
    first, plain, _ = venvs
    user.run(program("direnv"), "allow", put(user.folder / "inner/.envrc", envrc.format(plain)))
    with Terminal(user, program(shell)) as terminal:
        terminal.type(f'eval "$(direnv hook {shell})"')
        terminal.type(terminal.activate(first))
        shown = (
            terminal.type("cd inner") + terminal.type('echo "$CUDA_HOME" > ../inside; cd ..') + terminal.type("true")
        )
        assert (user.folder / "inside").read_text() == "/mine\n" and "not found" not in shown
        assert terminal.variables()["CUDA_HOME"].endswith("views/12.4")
        assert terminal.variables(terminal.activate(plain))["CUDA_HOME"] == "/mine"


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh", "fish"])
def test_the_hooks_start_no_process(user, program, venvs, shell):
    suffix, read = (".fish", "source") if shell == "fish" else (".sh", ".")
    on, off = (f"{read} first/etc/cudaenv/{verb}{suffix}" for verb in ("activate", "deactivate"))
    flags = {"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"]}.get(shell, [])

    def processes(*steps):
        trace = [program("strace"), "-fo", "trace", "-e", "trace=fork,vfork,clone,clone3"]
        user.run(*trace, program(shell), *flags, "-ic", "; ".join([*steps, "true"]))
        return [
            line for line in (user.folder / "trace").read_text().splitlines() if "(" in line and "THREAD" not in line
        ]

    assert len(processes(on, "_cudaenv_look", on, off)) == len(processes()) < len(processes("/bin/true"))

"""Which env a command means, with real uv, poetry and pixi making the envs; and who gets bitsandbytes."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import mock_wheels, standins
from tests.support.mock_wheels import installed
from tests.support.packages import library, put
from tests.support.user import User

LINKS_ONLY = ("--profile", "needed")
PROJECT = '[project]\nname = "My_Model.v2"\nversion = "1"\nrequires-python = ">=3.10"\n'


def inside(user, subfolder):
    """The same user, in a subfolder."""
    (user.folder / subfolder).mkdir(parents=True, exist_ok=True)
    return User(user.folder / subfolder, user.env)


def prefix_of(user, **variables):
    return Path(user.json("list", env=variables)["prefix"])


def uv(user, *words, **options):
    return user.run(sys.executable, "-m", "uv", *words, "-q", "--offline", "--python", sys.executable, **options)


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({}, {}),
        ({"poetry.toml": "[virtualenvs]\nin-project = true"}, {}),
        ({"poetry.toml": '[virtualenvs]\npath = "{cache-dir}/elsewhere"'}, {"POETRY_CACHE_DIR": "~/big"}),
        ({"../home/.config/pypoetry/config.toml": '[virtualenvs]\npath = "~/envs"'}, {}),
        ({"pyproject.toml": "[tool.poetry]\npackage-mode = false"}, {"POETRY_VIRTUALENVS_PATH": "~/envs"}),
    ],
    ids=["cache", "in-project", "poetry.toml", "config.toml", "variable"],
)
def test_poetrys_env_is_found(homed, poetry, files, variables):
    for name, text in {"pyproject.toml": PROJECT, **files}.items():
        put(homed.folder / name, text)
    homed.env.update(variables)
    made = homed.run(poetry, "run", "sh", "-c", "echo $VIRTUAL_ENV", env={"POETRY_VIRTUALENVS_OPTIONS_NO_PIP": "1"})
    assert prefix_of(homed) == prefix_of(inside(homed, "src/model")) == Path(made.stdout.splitlines()[-1])


def test_poetry_takes_the_active_env_until_one_is_chosen(homed, poetry):
    put(homed.folder / "pyproject.toml", PROJECT + "[tool.poetry]\npackage-mode = false\n")
    assert "poetry install" in homed.error("list")["hint"]
    active = homed.venv("../active").resolve()
    assert prefix_of(homed, VIRTUAL_ENV=active) == active
    homed.run(poetry, "env", "use", sys.executable, env={"POETRY_VIRTUALENVS_OPTIONS_NO_PIP": "1"})
    chosen = Path(homed.run(poetry, "env", "info", "--path", env={"VIRTUAL_ENV": active}).stdout.strip())
    homed.venv(chosen.with_name(chosen.name.rpartition("-py")[0] + "-py3.99"))
    assert prefix_of(homed) == prefix_of(homed, VIRTUAL_ENV=active) == chosen != active


@pytest.mark.parametrize(("manifest", "detached"), [("pixi.toml", False), ("pyproject.toml", True)])
def test_pixis_envs_are_found(homed, pixi, tmp_path, manifest, detached):
    start = "tool.pixi." if manifest == "pyproject.toml" else ""
    tables = f'[{start}workspace]\nname = "p"\nchannels = []\nplatforms = ["linux-64"]\n'
    tables += f'[{start}feature.bare]\nchannels = []\nplatforms = ["linux-64"]\n[{start}environments]\n'
    for name in ("gpu", "default"):  # without the default feature they hold no package, so nothing is fetched
        tables += f'{name} = {{ features = ["bare"], no-default-feature = true }}\n'
    put(homed.folder / manifest, ('[project]\nname = "p"\n' if start else "") + tables)
    if detached:
        put(homed.folder / ".pixi/config.toml", f'detached-environments = "{tmp_path / "detached"}"')
    assert "pixi install" in homed.error("list")["hint"]
    below = inside(homed, "src")
    for name in ("gpu", "default"):
        made = Path(homed.run(pixi, "run", "-e", name, "printenv", "CONDA_PREFIX").stdout.strip())
        assert prefix_of(homed) == prefix_of(below) == made
    assert prefix_of(below, PIXI_ENVIRONMENT_NAME="gpu") == made.with_name("gpu")
    assert prefix_of(below, PIXI_ENVIRONMENT_NAME="gpu", PIXI_PROJECT_ROOT=tmp_path) == made
    below("add", "12.4", *LINKS_ONLY)
    homed.run(pixi, "install")
    assert homed.json("list")["current"] == "12.4"


@pytest.mark.parametrize("moved", [None, "envs/train"])
def test_a_uv_workspace_has_one_env(homed, moved):
    put(homed.folder / "pyproject.toml", '[tool.uv.workspace]\nmembers = ["packages/*"]\nexclude = ["packages/apart"]')
    for name in ("member", "apart"):
        put(homed.folder / f"packages/{name}/pyproject.toml", PROJECT.replace("My_Model.v2", name))
    homed.env["UV_PROJECT_ENVIRONMENT"] = moved
    member = inside(homed, "packages/member/src")
    uv(member, "sync")
    homed.venv()
    active = homed.venv("../active")
    assert prefix_of(homed) == prefix_of(member, VIRTUAL_ENV=active) == homed.folder / (moved or ".venv")
    assert inside(homed, "packages/apart").error("list")["code"] == "no-prefix"


@pytest.mark.parametrize(
    ("parent", "files"),
    [("home", ["pyproject.toml", "uv.lock"]), ("shared", []), ("shared", ["requirements.txt"])],
)
def test_an_unrelated_env_further_up_does_not_beat_the_active_one(homed, tmp_path, parent, files):
    for name in files:
        put(tmp_path / parent / name, "")
    homed.venv(tmp_path / parent / ".venv")
    active = homed.venv(tmp_path / "active")
    assert prefix_of(inside(homed, f"../{parent}/work"), VIRTUAL_ENV=active) == active


def test_another_repository_inside_a_project_is_not_a_part_of_it(homed):
    put(homed.folder / "cudaenv.toml", 'prefix = "env"')
    assert prefix_of(inside(homed, "vendor")) == homed.folder / "env"
    (homed.folder / "vendor/.git").mkdir()
    assert inside(homed, "vendor/src").error("list")["code"] == "no-prefix"


def test_from_a_subfolder_the_roots_files_count_and_typed_paths_start_here(homed):
    put(homed.folder / "requirements.txt", "torch==2.5.1")
    venv, below = homed.venv(), inside(homed, "scripts")
    assert below.json("add", *LINKS_ONLY)["cuda"] == "12.4"
    below("lock")
    below("add", "11.8", *LINKS_ONLY)
    assert 'cuda = "11.8"' in (homed.folder / "cudaenv.toml").read_text() and not any(below.folder.iterdir())
    shutil.rmtree(venv)
    assert below.json("sync")["prefix"] == str(venv)
    assert below.json("add", "-p", "here", *LINKS_ONLY)["prefix"] == str(below.folder / "here")


def test_sync_from_a_subfolder_builds_the_roots_source(user):
    put(user.folder / "kernels/libk.in", library("libk.so", standins.device_code(80)))
    put(user.folder / "kernels/Makefile", "all:\n\tcp libk.in libk.so\n")
    put(user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = "12.4"\n[[builds]]\nsource = "kernels"\n')
    inside(user, "scripts")("sync", "--allow-builds", "--gpu", "8.0")
    assert (user.folder / "env/opt/cudaenv/built/kernels/libk.so").exists()


@pytest.mark.parametrize(
    ("typed", "env", "warns"),
    [
        ("conda-env", "conda_env", True),
        ("venv", ".venv", True),
        ("VENV", "venv", True),
        ("../envs/trian", "../envs/train", True),
        ("scripts/venv", "venv", True),
        ("toolkits", "venv", False),
    ],
)
def test_a_new_prefix_beside_a_similar_env_gets_a_warning(homed, typed, env, warns):
    homed.venv(env)
    assert (f"did you mean the env {env}?" in homed("add", "12.4", "-p", typed, *LINKS_ONLY).stderr) == warns
    assert "did you mean" not in homed("list", "-p", typed).stderr


@pytest.mark.parametrize(
    ("files", "options", "release"),
    [
        ({}, [], "0.51.0"),
        ({"requirements.txt": "# none\n", "pyproject.toml": "[tool.ruff]"}, [], "0.51.0"),
        ({}, LINKS_ONLY, None),
        ({"comfy/x.py": "", "folder_paths.py": "", "requirements.txt": "torch\neinops"}, [], None),
        ({"requirements.txt": "openai-whisper"}, [], None),
        ({"requirements.txt": "-r base.txt", "base.txt": "bitsandbytes==0.45.5"}, LINKS_ONLY, "0.45.5"),
        ({"requirements.txt": "torch", "cudaenv.toml": 'optimizer = "0.46.1"'}, [], "0.46.1"),
    ],
)
def test_add_installs_bitsandbytes_only_for_a_project_that_names_it_or_nothing(trainer, files, options, release):
    for name, text in files.items():
        put(trainer.folder / name, text)
    result = trainer("add", *(options or ["--profile", "runtime"]))
    assert installed(trainer.folder / "venv") == ([release] if release else [])
    assert release or "`cudaenv optimizer` installs it" in result.stdout


def test_uv_sync_has_nothing_to_take_back(trainer):
    put(trainer.folder / "pyproject.toml", PROJECT + 'dependencies = ["numpy"]')
    uv(trainer, "sync")
    prefix = mock_wheels.add_torch(trainer.folder / ".venv")
    trainer("add", "--profile", "runtime")
    assert installed(prefix) == []
    uv(trainer, "add", "bitsandbytes<0.46", "--no-sync")
    trainer("add", "--profile", "runtime")
    assert installed(prefix) == ["0.45.5"]


def test_only_optimizer_brings_bitsandbytes_unasked_and_sync_then_restores_it(trainer):
    prefix = trainer.folder / "venv"
    put(trainer.folder / "bnb/in", mock_wheels.binary(trainer.folder / "bnb", "own"))
    put(trainer.folder / "bnb/Makefile", "all:\n\trm libcudart.so.12; cp in libbitsandbytes_cuda124.so\n")
    assert "cudaenv optimizer" in trainer.error("build", "bnb", "--gpu", "8.0")["hint"]
    for words in (["add", *LINKS_ONLY], ["doctor", "--fix"], ["sync"], ["lock"], ["sync", "--locked"]):
        trainer(*words)
        assert installed(prefix) == [], words
    put(trainer.folder / "requirements.txt", "torch")
    trainer("optimizer")
    for lost in ([], ["cudaenv.lock"], ["cudaenv.lock", "cudaenv.toml"]):
        for name in lost:
            (trainer.folder / name).unlink(missing_ok=True)
        shutil.rmtree(prefix)
        mock_wheels.add_torch(trainer.venv())
        trainer("sync")
        assert installed(prefix) == ["0.51.0"], lost


@pytest.mark.parametrize("words", [["run", "true"], ["env"], ["list"], ["use", "12.4"], ["add", *LINKS_ONLY]])
def test_quick_commands_parse_no_dependencies(homed, words):
    put(homed.folder / "pyproject.toml", PROJECT + 'dependencies = ["torch==2.5.1"]')
    put(homed.folder / "environment.yml", "dependencies: [python]")
    homed.venv(".venv")
    below = inside(homed, "src")
    below("add", *LINKS_ONLY)
    imports = below(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "cudaenv.cli.main" in imports
    assert not [name for name in ("yaml", "packaging", "tomlkit") if name in imports]


def test_another_projects_env_is_not_taken_for_a_project_that_makes_its_own(homed):
    put(homed.folder / "uv.lock", "")
    loose, others = homed.venv("../loose").resolve(), homed.venv("../other/.venv").resolve()
    put(others.with_name("pyproject.toml"), PROJECT)
    assert prefix_of(homed, VIRTUAL_ENV=loose) == loose
    error = homed.error("add", "12.4", *LINKS_ONLY, env={"VIRTUAL_ENV": others})
    assert str(others.parent) in error["message"] and "uv sync" in error["hint"]

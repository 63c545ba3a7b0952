"""A bare `cudaenv add` in a trainer's checkout, with small launchers that enter the env as the real ones do."""

import os
import sys

import pytest

from tests.support.packages import put

CHECKOUTS = {
    "OneTrainer": (
        {
            "lib.include.sh": "",
            "requirements-global.txt": "",
            "requirements-cuda.txt": "--extra-index-url https://example.org/whl/cu118\ntorch==2.2.0+cu118\n",
        },
        "venv",
        "set -e; source venv/bin/activate; nvcc",
    ),
    "kohya_ss": (
        {
            "kohya_gui.py": "",
            "gui.sh": "",
            "requirements_linux.txt": "torch==2.1.2+cu118 torchvision==0.16.2+cu118\r\n",
        },
        "venv",
        'export LD_LIBRARY_PATH=/replaced/under/sudo; source "$PWD/venv/bin/activate" || exit 1; nvcc',
    ),
    "kohya_ss with uv": (
        {
            "kohya_gui.py": "",
            "gui.sh": "",
            "pyproject.toml": '[[tool.uv.index]]\nname = "pytorch"\nurl = "https://example.org/whl/cu118"\nexplicit = true\n',
        },
        ".venv",
        f"{sys.executable} -m cudaenv run -- {sys.executable} -m uv run --no-project --offline nvcc",
    ),
    "AUTOMATIC1111": (
        {
            "webui.sh": "",
            "launch.py": "",
            "webui-user.sh": '#venv_dir="venv"\nvenv_dir="my env"\n#export TORCH_COMMAND="pip install torch==1.12.1+cu113"\n',
            "modules/launch_utils.py": 'url = get("TORCH_INDEX_URL", "https://example.org/whl/cu118")',
        },
        "my env",
        'source webui-user.sh; if [[ -z "${VIRTUAL_ENV}" ]]; then source "$venv_dir/bin/activate"; fi; nvcc',
    ),
    "text-generation-webui": (
        {
            "server.py": "",
            "start_linux.sh": "",
            "one_click.py": "install += '--index-url https://example.org/whl/cu118'",
        },
        "installer_files/env",
        'export CUDA_PATH="$PWD/installer_files/env" CUDA_HOME="$PWD/installer_files/env"; source installer_files/env/bin/activate; "$CUDA_HOME/bin/nvcc"',
    ),
    "ComfyUI": (
        {"comfy/x.py": "", "folder_paths.py": "", "requirements.txt": "\ufefftorch == 2.3.0+CU118\n"},
        ".venv",
        ". .venv/bin/activate; nvcc",
    ),
}


@pytest.mark.parametrize("name", CHECKOUTS)
def test_a_bare_add_finds_the_env_and_the_pin(user, name):
    files, env, launcher = CHECKOUTS[name]
    for path, text in {**files, ".gitignore": f"/{env}\n"}.items():
        put(user.folder / path, text)
    assert name.split()[0] in user.error("add")["hint"]
    user.venv(env)
    user.run("sh", "-c", "git init -q && git add -A && git -c user.name=t -c user.email=t@example.org commit -qm start")
    assert user.json("add")["cuda"] == "11.8"
    assert "release 11.8" in user.run("bash", "-c", launcher).stdout
    assert user.run("git", "status", "--porcelain").stdout == ""


@pytest.mark.parametrize("repair", [["sync"], ["add", "11.8"], ["doctor", "--fix"]])
def test_a_hook_erased_by_python_m_venv_comes_back(user, repair):
    launcher = ["bash", "-c", 'source venv/bin/activate; echo "$CUDA_HOME"']
    user.venv()
    user("add", "11.8")
    user.venv()
    assert user.run(*launcher).stdout == "\n" and user.findings() == ["hook-lost"]
    user(*repair)
    assert user.run(*launcher).stdout.endswith("views/11.8\n")


def test_a_new_folder_leaves_git_clean(user):
    user.run("git", "init", "-q")
    user("add", "11.8", "-p", "conda_env")
    assert user.run("git", "status", "--porcelain").stdout == ""


def test_which_prefix_is_meant(plain):
    base, active = plain.folder.parent / "base", plain.folder.parent / "active"
    (base / "condabin").mkdir(parents=True)
    assert plain.error("list", env={"CONDA_PREFIX": base})["code"] == "no-prefix"
    assert plain.json("list", env={"CONDA_PREFIX": active})["prefix"] == str(active)
    venv = plain.venv()
    assert plain.json("list", env={"CONDA_PREFIX": active})["prefix"] == str(venv)
    (plain.folder / "conda_env/conda-meta").mkdir(parents=True)
    assert "conda_env, venv" in plain.error("list")["message"]


def checkout(user, name, changes=None):
    for path, text in {**CHECKOUTS[name][0], **(changes or {})}.items():
        put(user.folder / path, text)


def conda_env(path, base=False):
    (path / "conda-meta").mkdir(parents=True)
    if base:
        (path / "condabin").mkdir()
    return path


def prefix_of(user, **variables):
    return user.json("list", env=variables)["prefix"]


def test_kohya_ss_stays_in_an_active_conda_env(plain, tmp_path):
    checkout(plain, "kohya_ss")
    venv, active, base = plain.venv(), conda_env(tmp_path / "active"), conda_env(tmp_path / "base", base=True)
    assert prefix_of(plain) == str(venv)
    assert prefix_of(plain, CONDA_PREFIX=active) == str(active)
    assert str(base) in plain.error("add", "11.8", env={"CONDA_PREFIX": base})["message"]
    assert os.listdir(base / "conda-meta") == [] and not (base / "opt").exists()
    on_top = f"{venv}/bin:{base}/bin:{plain.env['PATH']}"
    assert prefix_of(plain, CONDA_PREFIX=base, VIRTUAL_ENV=venv, PATH=on_top) == str(venv)


def test_kohya_ss_launchers_that_ignore_an_active_conda_env(plain, tmp_path):
    active = conda_env(tmp_path / "active")
    checkout(plain, "kohya_ss")
    uv_env = plain.venv(".venv")
    assert prefix_of(plain, CONDA_PREFIX=active) == str(uv_env)
    checkout(plain, "kohya_ss", {"gui.sh": 'source "$SCRIPT_DIR/venv/bin/activate"'})
    venv = uv_env.rename(plain.folder / "venv")
    assert prefix_of(plain, CONDA_PREFIX=active) == str(venv)


def test_automatic1111_stays_in_an_active_venv(plain):
    checkout(plain, "AUTOMATIC1111")
    own, other = plain.venv("my env"), plain.venv("../other").resolve()
    assert prefix_of(plain, CONDA_PREFIX=other) == str(own)
    assert prefix_of(plain, VIRTUAL_ENV=other) == str(other)


@pytest.mark.parametrize(
    ("default", "variables", "env"),
    [
        ("true", {}, "venv"),
        ("true", {"OT_PREFER_VENV": "false"}, "conda_env"),
        ("false", {}, "conda_env"),
        ("false", {"OT_CONDA_CMD": "absent"}, "venv"),
        ("true", {"OT_CONDA_ENV": "conda_env"}, "venv"),
    ],
)
def test_onetrainer_chooses_between_its_two_envs(plain, default, variables, env):
    checkout(plain, "OneTrainer", {"lib.include.sh": f'export OT_PREFER_VENV="${{OT_PREFER_VENV:-{default}}}"'})
    conda_env(plain.folder / "conda_env")
    plain.venv()
    assert prefix_of(plain, CONDA_EXE=sys.executable, **variables) == str(plain.folder / env)


def test_text_generation_webui_prefers_its_portable_env(plain):
    checkout(plain, "text-generation-webui")
    conda_env(plain.folder / "installer_files/env")
    put(plain.folder / "portable_env/bin/python3", "")
    assert prefix_of(plain) == str(plain.folder / "portable_env")


def test_an_extension_with_its_own_repository_belongs_to_the_trainer(plain):
    checkout(plain, "ComfyUI")
    venv = plain.venv()
    plain.folder = put(plain.folder / "custom_nodes/node/pyproject.toml", '[project]\nname = "node"').parent
    (plain.folder / ".git").mkdir()
    assert prefix_of(plain) == str(venv)


def cuda_of(user, *words, **variables):
    return user.json("add", "--profile", "needed", *words, env=variables)["cuda"]


def test_onetrainer_takes_its_legacy_pins_on_an_old_driver(plain):
    pins = {
        "requirements-cuda.txt": "--extra-index-url https://example.org/whl/cu130\ntorch==2.12.0+cu130\n",
        "requirements-cuda-legacy.txt": "--extra-index-url https://example.org/whl/cu126\ntorch==2.12.0+cu126\n",
    }
    checkout(plain, "OneTrainer", pins)
    plain.venv()
    assert cuda_of(plain, "--driver", "550.54") == "12.6"
    assert cuda_of(plain, "--driver", "580.82") == "13.0"
    assert cuda_of(plain, "--driver", "580.82", OT_PLATFORM_REQUIREMENTS="requirements-cuda-legacy.txt") == "12.6"
    assert cuda_of(plain, "--driver", "580.82", OT_PLATFORM_REQUIREMENTS="detect") == "13.0"


def test_automatic1111_takes_the_users_torch_command(plain):
    checkout(plain, "AUTOMATIC1111")
    plain.venv("my env")
    assert cuda_of(plain) == "11.8"
    assert cuda_of(plain, TORCH_COMMAND="pip install torch==2.5.1") == "12.4"
    assert cuda_of(plain, TORCH_INDEX_URL="https://example.org/whl/cu128") == "12.8"


def test_each_of_kohyas_envs_has_its_own_pins(plain):
    checkout(plain, "kohya_ss", {"pyproject.toml": '[project]\ndependencies = ["torch==2.7.0+cu128"]'})
    plain.venv()
    plain.venv(".venv")
    assert [cuda_of(plain, "-p", name) for name in ("venv", ".venv")] == ["11.8", "12.8"]

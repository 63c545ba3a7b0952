"""A bare `cudaenv add` in a trainer's checkout, with small launchers that enter the env as the real ones do."""

import sys

import pytest

from cudaenv.project import trainers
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


@pytest.mark.parametrize(
    ("name", "text", "pin"),
    [
        ("requirements.txt", "# bitsandbytes==0.1\nBitsAndBytes == 0.43.0  # 8-bit\n", "==0.43.0"),
        (
            "requirements.txt",
            "bitsandbytes==0.35.0; sys_platform == 'win32'\r\nbitsandbytes==0.41.1; sys_platform == 'linux'",
            "==0.41.1",
        ),
        ("requirements.txt", "bitsandbytes-windows==0.37.5\nbitsandbytes>=0.43, <0.46", ">=0.43,<0.46"),
        (
            "pyproject.toml",
            """dependencies = [\n"bitsandbytes==0.1; os_name == 'nt'",\n"bitsandbytes==0.44.*",\n]""",
            "==0.44.*",
        ),
        ("requirements.txt", "bitsandbytes\n", ""),
    ],
)
def test_pins_are_read_as_people_write_them(tmp_path, name, text, pin):
    put(tmp_path / name, text)
    assert trainers.optimizer_pin(tmp_path) == pin

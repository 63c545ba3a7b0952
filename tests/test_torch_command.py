"""`cudaenv torch`, and `doctor --fix` for wheels, with small stand-in wheels and real uv."""

import random
import signal
import sys
from pathlib import Path

import pytest

from tests.support import standins
from tests.support.packages import put
from tests.support.torch_layout import shared
from tests.support.user import contents, site, snapshot
from tests.test_faults import INTERRUPTING
from tests.test_needs import errors, opener, own

BLACKWELL = ("--gpu", "5090", "--driver", "570.86")
OLD_DRIVER = ("--gpu", "V100", "--driver", "470.82")
AMPERE = ("--gpu", "3090", "--driver", "550.54")
USUAL = ("torch===2.5.1", "torchvision==0.20.1", "torchaudio==2.5.1", "numpy<2", "sympy==1.13.1")
NO_INDEX = {"CUDAENV_TORCH_INDEX": "none"}


def versions(user):
    infos = (path.name.removesuffix(".dist-info").split("-") for path in site(user.folder / "venv").glob("*.dist-info"))
    return {name.replace("_", "-"): version for name, version in infos}


@pytest.fixture
def prefix(user, indexes):
    return user.uv_venv(*USUAL)


def test_a_torch_that_serves_stays(user, indexes, prefix):
    before, _ = snapshot(prefix), indexes.requests.clear()
    assert not user.json("torch", *AMPERE)["changed"]
    assert snapshot(prefix) == before and indexes.requests == []


def test_another_build_of_the_same_release_comes_first_and_no_index_supplies_the_others_names(user, indexes, prefix):
    indexes.requests.clear()
    user("torch", *OLD_DRIVER, env={"PIP_EXTRA_INDEX_URL": f"{indexes.url}/whl/cu118"})
    assert versions(user) == {
        "torch": "2.5.1+cu118",
        "torchvision": "0.20.1+cu118",
        "torchaudio": "2.5.1+cu118",
        "triton": "3.1.0",
        "numpy": "1.26.4",
        "sympy": "1.13.1",
        "nvidia-cuda-runtime-cu11": "11.8.1",
        "nvidia-nccl-cu11": "2.21.5",
    }
    assert all(("/whl/" in path) == ("/torch" in path) for path in indexes.requests)
    assert errors(user) == [] and not user.json("torch")["changed"]


@pytest.mark.parametrize(("env", "expected"), [({}, "2.7.1+cu128"), (NO_INDEX, "2.8.0")])
def test_else_the_nearest_release_and_undo_needs_no_index(user, indexes, prefix, env, expected):
    before = snapshot(prefix)
    [finding] = errors(user, *BLACKWELL)
    assert finding["command"][:2] == ["cudaenv", "torch"] and "5090" in finding["message"]
    planned = user.json("torch", "--dry-run", *BLACKWELL, env=env)
    assert snapshot(prefix) == before
    done = user.json(*finding["command"][1:], env=env)
    assert planned["packages"] == done["packages"] and all(one["size"] for one in done["packages"])
    assert [versions(user)[name] for name in ("torch", "numpy", "sympy")] == [expected, "1.26.4", "1.14.0"]
    assert str(prefix / "bin/python") in (prefix / "bin/torchrun").read_text() and errors(user) == []
    indexes.broken.append("/")
    user("undo", env={"UV_CACHE_DIR": "/nonexistent"})
    assert snapshot(prefix) == before


def test_numpy_moves_only_for_a_torch_that_needs_numpy_1(user, indexes):
    user.uv_venv("torch===2.5.1", "numpy==2.2.6")
    user("torch", "2.8", *AMPERE)
    assert versions(user)["numpy"] == "2.2.6"
    user("torch", *OLD_DRIVER, env=NO_INDEX)
    assert (versions(user)["torch"], versions(user)["numpy"]) == ("2.0.1", "1.26.4")


def test_what_pins_torch_moves_or_is_named_beforehand(user, indexes, prefix):
    user.install(prefix, "server==1.0", "pinned", "xformers==0.0.29.post1")
    own(
        site(prefix),
        "flash_attn",
        [shared(site(prefix) / "flash/_C.so", "", site(prefix) / "torch/lib/libc10.so")],
        "2.7.4",
    )
    said = user("torch", "--dry-run", *BLACKWELL).stderr
    assert "cudaenv build flash-attn==2.7.4" in said and "xformers was built for the old torch" in said
    assert "cudaenv build xformers" not in said  # the index has no source of it
    user("torch", *BLACKWELL, env=NO_INDEX)
    assert "pinned requires torch<2.6" in said
    assert [versions(user)[name] for name in ("server", "xformers", "pinned")] == ["2.0", "0.0.32.post2", "1.0"]


def test_a_package_that_fails_with_the_new_torch_gets_a_release_that_works(user, indexes, prefix):
    user.install(prefix, "tuner")
    before = snapshot(prefix)
    done = user.json("torch", *OLD_DRIVER, env=NO_INDEX)
    [moved] = [one for one in done["packages"] if one["name"] in ("models", "tuner")]
    assert (moved["old"], moved["new"]) == ("2026", "2023") and "fails with this torch" in moved["reason"]
    user.run("venv/bin/python", "-c", "import tuner")
    user("undo")
    assert snapshot(prefix) == before


def test_an_extra_for_torch_counts_only_against_an_older_torch(user, indexes, prefix):
    user.install(prefix, "lazy")
    user("torch", *OLD_DRIVER, env=NO_INDEX)
    assert versions(user)["lazy"] == "2.0" and "models" not in versions(user)
    user("torch", *BLACKWELL, env=NO_INDEX)
    assert versions(user)["lazy"] == "2.0"


@pytest.mark.parametrize("failure", ["raise ImportError('too old')", "__import__('os').abort()"])
def test_a_change_that_would_break_your_package_is_taken_back(user, indexes, prefix, failure):
    for name, condition in (("broken", "True"), ("mine", "torch.__version__ < '2.1'"), ("sound", "False")):
        code = put(site(prefix) / f"{name}/__init__.py", f"import torch\nif {condition}: {failure}")
        own(site(prefix), name, [code], requires=["torch"])
    before = snapshot(prefix)
    error = user.error("torch", *OLD_DRIVER, env=NO_INDEX)
    assert error["message"].startswith("mine would no longer import") and snapshot(prefix) == before
    said = user("torch", "--allow-broken", *OLD_DRIVER, env=NO_INDEX).stderr
    assert said.count("does not import now") == 1 and versions(user)["torch"] == "2.0.1"


@pytest.mark.parametrize(
    ("path", "requires"),
    [("single.py", ["torch"]), ("acme/vision/__init__.py", ["torchvision"]), ("undeclared/__init__.py", [])],
)
def test_a_package_of_any_layout_is_imported_away_from_your_files(user, indexes, prefix, path, requires):
    code = "import torch\nopen('results.txt', 'w')\nassert torch.__version__ > '2.1'"
    own(site(prefix), "mine", [put(site(prefix) / path, code)], requires=requires)
    results = put(user.folder / "results.txt", "precious")
    assert user.error("torch", *OLD_DRIVER, env=NO_INDEX)["message"].startswith("mine would no longer import")
    assert results.read_text() == "precious"


def test_no_release_is_taken_that_breaks_a_dependent(user, indexes, prefix):
    user.install(prefix, "models")
    code = "from importlib.metadata import version; assert version('models') > '2024'"
    own(site(prefix), "app", [put(site(prefix) / "app.py", code)], requires=["models"])
    assert user.error("torch", *OLD_DRIVER, env=NO_INDEX)["message"].startswith("models would no longer import")


def test_the_links_follow_the_new_torch_and_not_a_project_file_of_another_major(user, indexes, prefix):
    project = put(user.folder / "cudaenv.toml", 'format = 1\ncuda = "12.1"\n')
    assert "the new torch needs 11.7" in user("torch", *OLD_DRIVER, env=NO_INDEX).stderr
    assert (prefix / "opt/cudaenv/current/version").read_text() == "11.7\n" and "11.7" not in project.read_text()


def test_doctor_says_when_a_wheel_departs_from_a_pin(user, indexes, prefix):
    user.install(prefix, "--no-deps", "torchaudio==2.7.1")
    put(user.folder / "requirements.txt", "torch==2.5.1\ntorchaudio==2.7.1\n")
    assert "requirements.txt, line 2: torchaudio==2.5.1" in user("doctor", "--fix", *AMPERE).stderr


def test_a_wheel_that_another_package_uses_stays(user, indexes, prefix):
    opener(site(prefix) / "speech/libengine.so", "libcublas.so.12")
    user("torch", *OLD_DRIVER)
    assert "nvidia-cuda-runtime-cu12" in versions(user) and "nvidia-nccl-cu12" not in versions(user)


def test_with_no_torch_it_takes_the_pin_else_the_newest(user, indexes):
    user.venv()
    assert user.error("torch", code=2)["code"] == "no-gpu-here"
    assert user.json("torch", "--dry-run", *AMPERE, env=NO_INDEX)["torch"] == "2.8.0"
    put(user.folder / "requirements.txt", "torch==2.5.1\n")
    done = user.json("torch", *AMPERE)
    assert (done["torch"], done["notes"]) == ("2.5.1", [])


def test_it_names_the_lines_that_would_put_the_old_torch_back(user, indexes, prefix):
    put(user.folder / "kohya_gui.py", ""), put(user.folder / "gui.sh", "")
    put(
        user.folder / "requirements_linux.txt",
        "# torch==1\r\ntorch==2.5.1+cu124 torchvision==0.20.1+cu124\r\nnumpy\r\n",
    )
    notes = "\n".join(user.json("torch", "--dry-run", *BLACKWELL)["notes"])
    assert "requirements_linux.txt, line 2: torch==2.7.1+cu128 torchvision==0.22.1+cu128" in notes
    assert "kohya_ss's launcher" in notes and "/whl/cu128" in notes and "line 1" not in notes


def test_it_says_that_uv_sync_would_put_the_old_torch_back(user, indexes):
    put(
        user.folder / "pyproject.toml",
        '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch"]\n',
    )
    put(user.folder / "uv.lock", 'version = 1\n[[package]]\nname = "torch"\nversion = "2.5.1"\n')
    user.uv_venv("torch===2.5.1", name=".venv")
    assert "uv add torch==2.8.0" in user("torch", "--dry-run", *BLACKWELL, env=NO_INDEX).stdout


def test_the_toolkit_and_bitsandbytes_come_along(user, indexes, prefix):
    user.install(prefix, "bitsandbytes==0.45.5")
    user("add", "12.4", "--profile", "runtime", *AMPERE)
    before = contents(prefix)
    assert (
        "bitsandbytes 0.45.5 loads libbitsandbytes_cuda126.so" in user.json("torch", "2.7", "--cuda", "12.6")["checks"]
    )
    assert [(one["cuda"], one["profile"]) for one in user.json("list")["toolkits"] if one["current"]] == [
        ("12.6", "runtime")
    ]
    user("undo")
    assert contents(prefix) == before


@pytest.mark.parametrize("failure", ["download", "import", "kernel", "device code"])
def test_a_failure_leaves_the_old_env(user, indexes, prefix, tmp_path, failure):
    before, env, words = snapshot(prefix), dict(NO_INDEX), ["2.8"]
    env |= standins.driver(tmp_path / "driver", "70" if failure == "device code" else "86")
    env |= {"import": {"TEST_BROKEN": "2.8.0+cu128"}, "kernel": {"TEST_RESULT": "0"}}.get(failure, {})
    indexes.broken += ["nvidia_cuda_runtime_cu12-12.8"] * (failure == "download")
    code = user.error("torch", *words, env=env)["code"]
    assert code == {"download": "installer", "device code": "no-kernel-image"}.get(failure, "would-break")
    assert snapshot(prefix) == before


@pytest.mark.parametrize("rounds", [4, pytest.param(30, marks=pytest.mark.large)])
def test_ctrl_c_or_a_kill_leaves_the_old_env_or_the_new(user, indexes, prefix, rounds):
    before, words, choice = snapshot(prefix), ("torch", *OLD_DRIVER), random.Random(rounds)
    total = int(user.run(sys.executable, "-c", INTERRUPTING, 0, 0, *words).stdout.rpartition("changes:")[2])
    for _ in range(rounds):
        if versions(user)["torch"] != "2.5.1":
            user("undo")
        assert snapshot(prefix) == before
        stop, number = choice.randint(1, total), choice.choice([signal.SIGKILL, signal.SIGINT])
        result = user.run(sys.executable, "-c", INTERRUPTING, stop, int(number), *words, code=None)
        assert "Traceback" not in result.stderr and errors(user) == []  # `doctor` takes a killed change back first


def test_a_remembered_build_is_made_again(user, indexes, prefix):
    code = f'#include "version.h"\n{standins.device_code(86)}'
    rule = '\tpython -c \'import torch; print(f"char *v = \\"{torch.__version__}\\";")\' > version.h\n'
    put(user.folder / "k/k.c", code)
    put(user.folder / "k/Makefile", f"libk.so: k.c\n{rule}\tcc -shared -fPIC k.c -o libk.so\n")
    [library] = user.json("build", "k", *AMPERE)["libraries"]
    user("torch", "2.7", "--cuda", "12.6")
    assert b"2.7.1+cu126" in Path(library).read_bytes()


def test_a_kernel_runs_on_each_gpu(user, indexes, prefix, tmp_path):
    done = user.json("torch", "2.8", env=standins.driver(tmp_path / "driver", "86 75"))
    assert done["checks"] == ["importing torch, torchvision, torchaudio, triton works; a kernel runs on 2 GPUs"]


def test_your_own_files_among_torchs_stay(user, indexes, prefix):
    mine = put(site(prefix) / "torch/lib/notes.txt", "mine")
    before = snapshot(prefix)
    user("torch", *BLACKWELL)
    assert mine.read_text() == "mine"
    user("undo")
    assert snapshot(prefix) == before


def test_an_edit_to_a_wheels_file_is_kept(user, indexes, prefix):
    edited = site(prefix) / "torch/__init__.py"
    text = edited.read_text() + "# mine"
    edited.unlink()
    put(edited, text)
    assert "was edited" in user("torch", *BLACKWELL).stderr
    user("undo", "--forget")
    assert [path.read_text() for path in prefix.glob("opt/cudaenv/kept/*/__init__.py")] == [text]


def test_a_companion_from_your_source_is_named_and_stays(user, indexes, prefix):
    put(site(prefix) / "torchaudio-2.5.1.dist-info/direct_url.json", '{"url": "file:///src", "dir_info": {}}')
    assert "torchaudio was built for the old torch" in user("torch", *BLACKWELL).stderr
    user("doctor", "--fix", code=1)
    assert versions(user)["torchaudio"] == "2.5.1"


def test_undo_takes_back_the_rest_after_an_installer_has_put_torch_back(user, indexes, prefix):
    user("torch", "2.8", *AMPERE)
    user.install(prefix, "--reinstall", "--no-cache", *USUAL)
    user("undo")
    assert versions(user)["torch"] == "2.5.1" and not (prefix / "opt/cudaenv/current").exists()


def test_undo_minds_later_packages_only_where_they_need_the_new_wheels(user, indexes, prefix):
    user("torch", *OLD_DRIVER)
    other = put(site(prefix) / "nvidia/other/lib.txt", "")
    own(site(prefix), "later", [], requires=["nvidia-nccl-cu11"])
    assert user.error("undo")["cause"] == "later cannot work without nvidia-nccl-cu11"
    own(site(prefix), "later", [])
    user("undo")
    assert other.exists() and versions(user)["torch"] == "2.5.1"


@pytest.mark.parametrize("pins", ["torch>=2.0\ntorch<2.6", "torch\ntorchvision==0.20.1+cu124"])
def test_all_of_the_projects_limits_count(user, indexes, pins):
    user.venv()
    put(user.folder / "requirements.txt", pins)
    assert user.json("torch", "--dry-run", *AMPERE)["torch"] == "2.5.1"


def test_undo_refuses_once_a_newer_package_needs_the_new_torch(user, indexes, prefix):
    user("torch", "2.8", *AMPERE)
    user.install(prefix, "server==2.0")
    assert "server cannot work with torch 2.5.1" in user.error("undo")["cause"]


@pytest.mark.parametrize(
    ("version_py", "step"),
    [
        ("cuda = None\nhip = '6.2'\n__version__ = '2.5.1+rocm6.2'", "pip uninstall torch"),
        ("cuda = '12.6'\n__version__ = '2.6.0a0+df5bbc0.nv24.12'", "image"),
        ("", "conda remove"),
    ],
)
def test_a_torch_that_is_not_a_released_wheel_is_left_alone(user, indexes, prefix, version_py, step):
    path = site(prefix) / "torch/version.py" if version_py else prefix / "conda-meta/pytorch-2.5.1-cuda124.json"
    path.unlink(missing_ok=True)
    put(path, version_py)
    before = snapshot(prefix)
    error = user.error("torch", *BLACKWELL)
    assert error["code"] == "not-ours" and step in error["hint"] and snapshot(prefix) == before


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("2.5.1", *BLACKWELL), "cudaenv torch 2.7.1 --cuda 12.8"),
        (("--gpu", "5090", "--driver", "550"), "update the driver to 570"),
        (("--gpu", "K80,5090", "--driver", "580"), "an env each"),
        (("2.5", "--cuda", "13", *AMPERE), "cudaenv torch 2.5.1 --cuda 12.4"),
    ],
)
def test_what_cannot_be_had_gets_the_nearest_step(user, indexes, prefix, words, said):
    assert said in user.error("torch", *words)["hint"]


def test_a_login_for_the_mirror_reaches_neither_output_nor_disk(user, indexes, prefix):
    mirror = {"CUDAENV_TORCH_INDEX": indexes.url.replace("//", "//me:hunter2pw@") + "/whl"}
    put(user.folder / "requirements.txt", "torch==2.5.1\n")
    result = user("torch", "-v", *BLACKWELL, env=mirror)
    assert "hunter2pw" not in result.stdout + result.stderr
    user.run("grep", "-r", "hunter2pw", user.folder.parent, code=1)


@pytest.mark.parametrize("target", [BLACKWELL, OLD_DRIVER])
def test_add_says_first_that_torch_cannot_run(user, indexes, prefix, target):
    result = user("add", "--no-optimizer", *target, code=1)
    assert "torch 2.5.1" in result.stderr.splitlines()[0] and "`cudaenv torch`" in result.stderr


@pytest.mark.parametrize(
    ("torch", "wrong", "right"),
    [
        ("2.5.1", "torchaudio==2.7.1", "torchaudio 2.5.1"),
        ("2.5.1", "torchvision==0.15.2", "torchvision 0.20.1"),
        ("2.5.1", "xformers==0.0.22", "xformers 0.0.29.post1"),
        ("2.5.1", "triton==3.4.0", "triton 3.1.0"),
        ("2.0.1", "numpy==2.2.6", "numpy 1.26.4"),
        ("2.0.1", "onnxruntime-gpu==1.19.2", "onnxruntime-gpu 1.18.1"),
    ],
)
def test_doctor_matches_one_wheel_to_torch_and_changes_no_other(user, indexes, torch, wrong, right):
    prefix = user.uv_venv(f"torch==={torch}", "numpy<2")
    user.install(prefix, "--no-deps", wrong)
    before, target = versions(user), OLD_DRIVER if torch == "2.0.1" else AMPERE
    assert " ".join(right.split()) in user("doctor", "--fix", *target).stdout.replace(
        f"{wrong.split('==')[1]} with ", ""
    )
    assert versions(user) == before | dict([right.split()])
    user("undo")
    assert versions(user) == before


def test_doctor_takes_a_companion_from_torchs_own_index(user, indexes, prefix):
    user("torch", *OLD_DRIVER)
    user.install(prefix, "--no-deps", "torchaudio==2.7.1")
    assert user.json("doctor", env=NO_INDEX, code=1)["findings"][0]["command"] is None
    user("doctor", "--fix")
    assert versions(user)["torchaudio"] == "2.5.1+cu118"


def test_doctor_ends_an_overlap_of_nvidias_wheels(user, indexes, prefix):
    nccl = site(prefix) / "nvidia/nccl/lib/libnccl.so.2"
    right = nccl.read_bytes()
    user.install(prefix, "nvidia-nccl-cu11")
    assert [found["id"] for found in errors(user)] == ["wheel-overlap"]
    user("doctor", "--fix")
    assert nccl.read_bytes() == right and "nvidia-nccl-cu11" not in versions(user)
    assert (site(prefix) / "nvidia/__init__.py").exists()

"""The CUDA version and the bitsandbytes that a project's files, and an env's packages, stand for."""

import pytest

from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import dotted
from cudaenv.planning import versions
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import pins
from tests.support import standins
from tests.support.packages import put
from tests.support.user import site

INDEX = "https://example.org/whl"
NEWEST = "13.0"  # for driver 580
UV_INDEXES = "".join(
    f'[[tool.uv.index]]\nname = "{name}"\nurl = "{INDEX}/{name}"\nexplicit = true\n'
    for name in ("cpu", "cu118", "cu128")
)
POETRY_SOURCE = f'[[tool.poetry.source]]\nname = "gpu"\nurl = "{INDEX}/cu121"\npriority = "explicit"\n'


def project(*requirements):
    return f"[project]\nname = 'p'\ndependencies = {list(requirements)}\n"


def locked(name, version, rest=""):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\n{rest}\n'


def environment(*entries):
    return "name: p\ndependencies:\n" + "".join(f"  - {entry}\n" for entry in entries)


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Write a project's files, and return a snapshot of its `env` on driver 580."""

    def take(files, driver="580.82"):
        for name, text in files.items():
            put(tmp_path / name, text)
        monkeypatch.chdir(tmp_path)
        return Snapshot(Prefix("env"), "8.6", driver)

    return take


def chosen(snapshot, version=()):
    return dotted(versions.candidates(version, snapshot)[0])


@pytest.mark.parametrize(
    ("text", "cuda"),
    [
        ("torch==2.5.1", "12.4"),
        ("\ufeff Torch [opt-einsum] == 2.4  # 2.5.1 is slower\r\nnumpy\r\n", "12.1"),
        ("torch==2.0.1 \\\r\n  --hash=sha256:00 \\\r\n  --hash=sha256:11", "11.7"),
        ("torch>=2.4,<2.6", "12.4"),
        ("torch<2.5", "12.1"),
        ("torch~=2.7.0", "12.6"),
        ("torch==2.9.*", "12.8"),
        ("torch==2.99.0", "13.2"),
        ("torch==1.12.1", "11.8"),
        ("torch>=2.0", NEWEST),
        ("torch\ntorchvision==0.20.1", "12.4"),
        ("torch-geometric==2.5.1\npytorch-lightning==2.1.0", NEWEST),
        ("torch==2.5.1+cpu", NEWEST),
        (f"-i {INDEX}/cpu\ntorch==2.5.1", NEWEST),
        (f"--index-url={INDEX}/cu118/\ntorch==2.5.1", "11.8"),
        (f"--extra-index-url {INDEX}/nightly/cu128\ntorch", "12.8"),
        (f"--extra-index-url {INDEX}/cu121\ntorch==2.7.1", "12.6"),
        (f"-f {INDEX}/torch_stable.html\ntorch==1.13.1+cu116", "11.6"),
        (f"{INDEX}/torch-2.5.1%2Bcu121-cp311-cp311-linux_x86_64.whl", "12.1"),
        (f"torch @ {INDEX}/torch-2.5.1%2Bcu118-cp311-cp311-linux_x86_64.whl#sha256=0 ; os_name == 'posix'", "11.8"),
        ("torch==2.1.0; sys_platform == 'darwin'\ntorch==2.6.0; sys_platform == 'linux'", "12.4"),
        ("xformers==0.0.21 torch==2.0.1+cu118", "11.8"),
        ("cupy-cuda12x", "12.9"),
        ("jax[cuda12]", "12.9"),
        ("faster-whisper", "12.9"),
        ("onnxruntime-gpu==1.18.0", "11.8"),
        ("nvidia-cuda-runtime-cu12==12.3.101\ncupy-cuda12x", "12.3"),
    ],
)
def test_requirements(snapshot, text, cuda):
    assert chosen(snapshot({"requirements.txt": text})) == cuda


PYPROJECTS = {
    "plain": (project("torch==2.5.1"), "12.4"),
    "a group": (project() + '[dependency-groups]\ntrain = ["torch==2.7.1", { include-group = "dev" }]', "12.6"),
    "uv's source": (project("torch") + '[tool.uv.sources]\ntorch = { index = "cu118" }\n' + UV_INDEXES, "11.8"),
    "uv's source for Windows": (
        project("torch==2.5.1")
        + """[tool.uv.sources]\ntorch = [{ index = "cu118", marker = "sys_platform == 'win32'" }]\n"""
        + UV_INDEXES,
        "12.4",
    ),
    "uv's sources by extra": (
        '[project.optional-dependencies]\ncpu = ["torch"]\ngpu = ["torch"]\n[tool.uv.sources]\n'
        'torch = [{ index = "cpu", extra = "cpu" }, { index = "cu128", extra = "gpu" }]\n' + UV_INDEXES,
        "12.8",
    ),
    "poetry": ('[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "2.5.1"', "12.4"),
    "poetry's tilde in a group": ('[tool.poetry.group.train.dependencies]\nTorch = { version = "~2.3" }', "12.1"),
    "poetry's caret": ('[tool.poetry.dependencies]\ntorch = "^2.3"', NEWEST),
    "poetry's platforms": (
        '[tool.poetry.dependencies]\ntorch = [{ version = "2.8.0", platform = "darwin" },\n'
        '{ version = "^2.5", source = "gpu", platform = "linux" }]\n' + POETRY_SOURCE,
        "12.1",
    ),
    "poetry's source for [project]": (
        project("torch (==2.5.1)") + '[tool.poetry.dependencies]\ntorch = { source = "gpu" }\n' + POETRY_SOURCE,
        "12.1",
    ),
    "pixi": ('[tool.pixi.pypi-dependencies]\ntorch = "==2.5.1"', "12.4"),
}


@pytest.mark.parametrize("name", PYPROJECTS)
def test_pyproject(snapshot, name):
    text, cuda = PYPROJECTS[name]
    assert chosen(snapshot({"pyproject.toml": text})) == cuda


PIXI_LOCK = f"""version: 6
environments:
  default:
    packages:
      win-64:
      - conda: https://example.org/c/noarch/cuda-version-11.8-h70ddcb2_3.conda
      linux-64:
      - conda: https://example.org/c/noarch/cuda-version-12.6-h7480c83_3.conda
      - pypi: {INDEX}/numpy-2.0.0-cp311-cp311-linux_x86_64.whl
"""
PROJECTS = {
    "includes": (
        {"requirements.txt": "-r sub/a.txt", "sub/a.txt": "-rb.txt\n-r a.txt", "sub/b.txt": "torch==2.5.1"},
        "12.4",
    ),
    "constraints": ({"requirements.txt": "-c limits.txt\ntorch", "limits.txt": "torch==2.3.1"}, "12.1"),
    "another list": ({"requirements/train.txt": "torch==2.5.1"}, "12.4"),
    "setup.py": ({"setup.py": "setup(install_requires=['torch==2.5.1'])"}, "12.4"),
    "setup.cfg": ({"setup.cfg": "[options]\ninstall_requires =\n  torch==2.5.1"}, "12.4"),
    "Pipfile": ({"Pipfile": '[packages]\ntorch = "==2.5.1"'}, "12.4"),
    "a workspace's member": (
        {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["m"]', "m/pyproject.toml": project("torch==2.5.1")},
        "12.4",
    ),
    "uv.lock": ({"uv.lock": locked("torch", "2.5.1"), "pyproject.toml": project("torch>=2")}, "12.4"),
    "a stale lock": ({"uv.lock": locked("torch", "2.5.1"), "pyproject.toml": project("torch==2.7.1")}, "12.6"),
    "a lock that is newer than the data": (
        {"uv.lock": locked("torch", "3.0.0") + locked("nvidia-cuda-runtime", "13.4.1")},
        "13.4",
    ),
    "uv.lock by platform": (
        {
            "uv.lock": locked("torch", "2.8.0", """resolution-markers = ["sys_platform == 'darwin'"]""")
            + locked("torch", "2.5.1", f'source = {{ registry = "{INDEX}/cu118" }}')
        },
        "11.8",
    ),
    "poetry.lock": (
        {
            "poetry.lock": locked("torch", "2.8.0", """markers = { main = 'sys_platform == "win32"' }""")
            + locked("torch", "2.5.1+cu121", """markers = 'sys_platform == "linux" and extra == "gpu"'""")
        },
        "12.1",
    ),
    "pytorch-cuda": ({"environment.yml": environment("pytorch::pytorch=2.5.1", "pytorch-cuda=11.8")}, "11.8"),
    "cudatoolkit": ({"environment.yaml": environment("conda-forge::cudatoolkit=11.7.1=h4bc3d14_13")}, "11.7"),
    "cuda-version's range": ({"environment.yml": environment("cuda-version >=12.1, <12.5")}, "12.4"),
    "a build string": ({"environment.yml": environment("pytorch=2.1.0=py3.10_cuda12.1_cudnn8.9.2_0")}, "12.1"),
    "a label": ({"environment.yml": environment("nvidia/label/cuda-12.1.1::cuda-toolkit")}, "12.1"),
    "conda's torch is not PyPI's": ({"environment.yml": environment("pytorch=2.5.1", "cpuonly")}, NEWEST),
    "a pip section": ({"environment.yml": environment("cudatoolkit=11.8", "pip:\n    - torch==2.5.1")}, "12.4"),
    "a conda env follows conda's file": (
        {
            "environment.yml": environment("pytorch", "pytorch-cuda=11.8"),
            "requirements.txt": "torch==2.5.1",
            "env/conda-meta/history": "",
        },
        "11.8",
    ),
    "pixi.toml": ({"pixi.toml": '[target.linux-64.dependencies]\ncuda-version = "12.1.*"'}, "12.1"),
    "pixi.lock": ({"pixi.lock": PIXI_LOCK, "pixi.toml": '[dependencies]\ncuda-version = "12.*"'}, "12.6"),
    "conda's records": ({"env/conda-meta/cuda-version-12.2-he2b69de_3.json": "{}"}, "12.2"),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_other_files(snapshot, name):
    files, cuda = PROJECTS[name]
    assert chosen(snapshot(files)) == cuda


@pytest.mark.parametrize(
    ("packages", "driver", "cuda"),
    [
        ({"cupy_cuda12x": "13.3.0"}, "580.82", "12.9"),
        ({"cupy_cuda12x": "13.3.0"}, "550.54", "12.4"),
        ({"cupy_cuda117": "10.6.0"}, "580.82", "11.7"),
        ({"jax_cuda12_plugin": "0.6.2", "nvidia_cuda_runtime_cu12": "12.6.77"}, "580.82", "12.6"),
        ({"nvidia_cublas_cu11": "11.11.3.6"}, "580.82", "11.8"),
        ({"onnxruntime_gpu": "1.19.2"}, "580.82", "12.9"),
        ({"ctranslate2": "4.5.0"}, "580.82", "12.9"),
        ({"numpy": "2.0.0"}, "580.82", NEWEST),
    ],
)
def test_installed_packages(plain, snapshot, tmp_path, packages, driver, cuda):
    prefix = plain.venv(tmp_path / "env")
    for name, version in packages.items():
        standins.distribution(prefix, name, version)
    assert chosen(snapshot({}, driver)) == cuda


def test_onnxruntimes_own_record_beats_the_table(plain, snapshot, tmp_path):
    prefix = plain.venv(tmp_path / "env")
    standins.distribution(prefix, "onnxruntime_gpu", "1.19.2")
    put(site(prefix) / "onnxruntime/__init__.py", "")
    put(site(prefix) / "onnxruntime/capi/build_and_package_info.py", "cuda_version = '11.8'\n")
    assert chosen(snapshot({})) == "11.8"


def test_a_named_major_and_an_installed_torch_beat_the_pin(plain, snapshot, tmp_path):
    assert chosen(snapshot({"requirements.txt": "torch==2.5.1"}), (11,)) == "11.8"
    standins.torch(plain.venv(tmp_path / "env"), "12.8")
    assert chosen(snapshot({})) == "12.8"


@pytest.mark.parametrize(
    ("files", "pin"),
    [
        ({"requirements.txt": "# bitsandbytes==0.1\nBitsAndBytes == 0.43.0  # 8-bit\n"}, "==0.43.0"),
        ({"requirements.txt": "bitsandbytes==0.35.0; os_name == 'nt'\r\nbitsandbytes==0.41.1"}, "==0.41.1"),
        ({"requirements.txt": "bitsandbytes-windows==0.37.5\nbitsandbytes>=0.43, <0.46"}, "<0.46,>=0.43"),
        ({"requirements.txt": "bitsandbytes\n"}, ""),
        ({"requirements.txt": "git+https://example.org/bnb.git#egg=bitsandbytes"}, ""),
        ({"requirements.txt": "bitsandbytes; sys_platform == 'win32'"}, None),
        ({"requirements.txt": "-c limits.txt", "limits.txt": "bitsandbytes==0.43.0"}, None),
        ({"pyproject.toml": project("bitsandbytes==0.1; os_name == 'nt'", "bitsandbytes==0.44.*")}, "==0.44.*"),
        ({"pyproject.toml": project("torch") + 'description = "needs no bitsandbytes>=0.43"'}, None),
        ({"pyproject.toml": '[tool.poetry.dependencies]\nbitsandbytes = "^0.43.1"'}, "==0.43.*,>=0.43.1"),
        ({"pyproject.toml": project("bitsandbytes"), "uv.lock": locked("bitsandbytes", "0.45.0")}, "==0.45.0"),
        (
            {
                "uv.lock": locked(
                    "p", "1", """dependencies = [{ name = "bitsandbytes", marker = "os_name == 'nt'" }]"""
                )
                + locked("bitsandbytes", "0.45.0")
            },
            None,
        ),
        ({"environment.yml": environment("pip:\n    - bitsandbytes==0.42.0")}, "==0.42.0"),
    ],
)
def test_the_optimizers_pin(snapshot, files, pin):
    assert pins.optimizer_pin(pins.read(snapshot(files))) == pin


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", "<<<<<<< HEAD\n[[package]"),
        ("poetry.lock", "package = [3]"),
        ("pyproject.toml", b"[project]\xff\x00\nworkspace poetry pixi"),
        ("pyproject.toml", "project = 1\n[tool.uv]\nindex = 2\nworkspace = { members = 3 }"),
        ("pixi.lock", "environments: ["),
        ("environment.yml", "- a list"),
    ],
)
def test_a_damaged_file_is_named_and_the_others_still_count(plain, name, text):
    plain.venv()
    put(plain.folder / name, text)
    put(plain.folder / "requirements.txt", "torch==2.5.1")
    result = plain("add", "--profile", "needed")
    assert result.stderr.count(f"{name} is damaged") == 1 and "CUDA 12.4" in result.stdout


def test_a_repeated_add_sees_every_file_that_it_reads(plain):
    plain.venv()
    root, plain.folder = plain.folder, put(plain.folder / "src/train.py", "").parent
    put(root / "requirements.txt", "-r lists/base.txt")
    for name, text, cuda in [
        ("requirements/gpu.txt", "torch==2.0.1", "11.7"),
        ("requirements-train.txt", "torch==2.3.1", "12.1"),
        ("environment.yaml", environment("pytorch-cuda=11.8"), "11.8"),
        ("lists/base.txt", "torch==2.5.1", "12.4"),
        ("uv.lock", locked("torch", "2.7.1"), "12.6"),
    ]:
        put(root / name, text)
        assert plain.json("add", "--profile", "needed")["cuda"] == cuda


@pytest.mark.parametrize(
    ("files", "cuda"),
    [
        ({"requirements.in": "torch==2.0.1"}, "11.7"),
        ({"requirements.txt": "vllm==0.5.4"}, "12.1"),
        ({"requirements.txt": "cuda-python==11.8.3"}, "11.8"),
        ({"requirements.txt": "nvidia-dali-cuda110"}, "11.8"),
        ({"requirements.txt": "torchaudio==2.0.2"}, "11.7"),
        ({"environment_gpu.yml": environment("pytorch-cuda=11.8")}, "11.8"),
        ({"pdm.lock": locked("torch", "2.7.0", "marker = \"os_name == 'nt'\"") + locked("torch", "2.0.1")}, "11.7"),
        ({"pylock.toml": f'[[packages]]\nname = "torch"\nversion = "2.5.1"\nindex = "{INDEX}/cu121"'}, "12.1"),
        ({"Pipfile.lock": '{"_meta": {}, "default": {"torch": {"version": "==2.0.1"}}, "develop": {}}'}, "11.7"),
        ({"uv.toml": '[pip]\ntorch-backend = "cu118"', "requirements.txt": "torch==2.5.1"}, "11.8"),
        ({"pyproject.toml": project("torch==2.5.1") + '[tool.uv]\ntorch-backend = "auto"'}, "12.4"),
    ],
)
def test_less_common_files_count_too(snapshot, files, cuda):
    taken = snapshot(files)
    assert chosen(taken) == cuda and any(listing.declares_any for listing in pins.read(taken))


def test_a_keyword_in_setup_py_is_no_dependency(snapshot):
    taken = snapshot({"setup.py": "setup(keywords=['bitsandbytes'], install_requires=['numpy'])"})
    assert pins.optimizer_pin(pins.read(taken)) is None

import os
import shutil
import signal
import subprocess
import sys

import pytest

from cudaenv.conda import bootstrap
from cudaenv.conda.client import Client
from cudaenv.system import dirs
from tests.support import forge, mock_wheels, torch_indexes, torch_layout
from tests.support import replica as labels
from tests.support.server import Server
from tests.support.user import User

# A run in the background starts with SIGINT ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

FOREIGN = (
    "CONDA_",
    "CUDA",
    "_CUDAENV",
    "BNB_",
    "LD_",
    "VIRTUAL_ENV",
    "MAMBA_",
    "XDG_",
    "NVIDIA_",
    "PYTHON",
    "UV_PROJECT",
)


def _user(folder, **env):
    project, home = folder / "project", folder / "home"
    project.mkdir()
    home.mkdir()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    return User(
        project,
        {
            **kept,
            "XDG_STATE_HOME": str(home / "state"),
            "PYTHONDONTWRITEBYTECODE": "",
            "CUDAENV_TORCH_INDEX": "none",
            **env,
        },
    )


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    """Tests that call cudaenv's functions must not leave records in the developer's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home/state"))


@pytest.fixture(scope="session")
def engine():
    """libmamba, made once in the user's own cache."""
    with Client() as client:
        client.start()
    return bootstrap.private_prefix()


@pytest.fixture(scope="session")
def channels(tmp_path_factory):
    root = tmp_path_factory.mktemp("channels")
    labels.build(root)
    return root


@pytest.fixture
def server(channels):
    with Server(channels) as running:
        yield running


@pytest.fixture
def editable(server, tmp_path):
    """The server, with channels that this test may change."""
    server.root = shutil.copytree(server.root, tmp_path / "channels", copy_function=os.link)
    return server


@pytest.fixture
def plain(tmp_path):
    """A user with an empty cache, for commands that fetch no conda package."""
    return _user(tmp_path, CUDAENV_CACHE_DIR=str(tmp_path / "cache"), CONDA_CHANNEL_ALIAS=(tmp_path / "none").as_uri())


@pytest.fixture
def user(plain, server, engine, tmp_path):
    """A user whose every channel is the loopback replica."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/engine").symlink_to(engine)
    plain.env.update(CONDA_CHANNEL_ALIAS=server.url, CONDA_REMOTE_BACKOFF_FACTOR="0.01", HOME=str(tmp_path / "home"))
    return plain


@pytest.fixture(scope="session")
def wheel_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    mock_wheels.publish(folder)
    return folder


@pytest.fixture
def trainer(user, wheel_folder):
    """`user`, with a venv that has a stand-in torch for CUDA 12.4, and small wheels in place of an index."""
    user.env.update(mock_wheels.variables(wheel_folder, user.env["PATH"]))
    mock_wheels.add_torch(user.venv())
    return user


@pytest.fixture(scope="session")
def index_folder(tmp_path_factory):
    torch_indexes.publish(folder := tmp_path_factory.mktemp("indexes"))
    return folder


@pytest.fixture
def indexes(user, index_folder, tmp_path):
    """The server of both wheel indexes. `user`'s pip and uv see nothing else."""
    with torch_indexes.Indexes(index_folder) as running:
        user.env = {name: value for name, value in user.env.items() if not name.startswith(("PIP_", "UV_"))}
        default = f"{running.url}/simple"
        user.env.update(PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=default, UV_DEFAULT_INDEX=default, UV_NO_CONFIG="1")
        user.env.update(CUDAENV_TORCH_INDEX=f"{running.url}/whl", UV_CACHE_DIR=str(tmp_path / "uv"))
        yield running


@pytest.fixture
def packages(user):
    return torch_layout.make(user)


@pytest.fixture
def real(tmp_path):
    """A user of the real conda-forge and PyPI, with the machine's shared caches."""
    mirror = {name: os.environ[name] for name in ["CONDA_CHANNEL_ALIAS"] if name in os.environ}
    yield _user(tmp_path, CUDAENV_CACHE_DIR=str(dirs.cache_dir()), CUDAENV_CHANNEL="conda-forge", **mirror)
    subprocess.run(["rm", "-rf", tmp_path], check=True)


@pytest.fixture(scope="session")
def program():
    """Find a program. A missing one skips the test, except in CI."""

    def find(name):
        found = shutil.which(name, path=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return found

    return find


@pytest.fixture(scope="session")
def conda_tools(engine):
    """conda and micromamba from conda-forge."""
    return forge.environment("peers", "python=3.12", "conda", "micromamba") / "bin"


@pytest.fixture
def homed(plain, tmp_path):
    """A user with an empty home folder, so that no tool finds or leaves anything in the developer's."""
    plain.env = {name: value for name, value in plain.env.items() if not name.startswith(("POETRY_", "PIXI_"))}
    plain.env["HOME"] = str(tmp_path / "home")
    return plain


@pytest.fixture(scope="session")
def poetry(engine):
    return forge.environment("poetry", "poetry") / "bin/poetry"


@pytest.fixture(scope="session")
def pixi(engine):
    return forge.environment("pixi", "pixi") / "bin/pixi"


@pytest.fixture
def real_variables():
    """The variables under which one of `user`'s other tools reaches the real channel and index, and its usual cache."""
    return {name: os.environ.get(name) for name in ("HOME", "CONDA_CHANNEL_ALIAS")}

"""cudaenv.toml, cudaenv.lock and sync."""

import re
import shutil
from pathlib import Path

import pytest

from cudaenv.errors import CudaenvError
from cudaenv.model.versions import numbers
from cudaenv.project import manifest
from tests.support import replica
from tests.support.packages import put


def held(user, *words):
    return {entry["version"]: (entry["profile"], entry["current"]) for entry in user.json("list", *words)["toolkits"]}


def test_a_clone_gets_the_same_packages_with_no_index(user, server, tmp_path):
    user("add", "11.8", "-p", "env", "--profile", "runtime", "--with", "cudnn=8")
    user("add", "12.4.0", "-p", "env")
    user("lock", "-p", "env")
    lock = (user.folder / "cudaenv.lock").read_text()
    assert not re.search(r"127\.0|http|/tmp|sha256 = \"\"", lock)
    assert user.json("lock")["changed"] is False
    shutil.rmtree(user.folder / "env")
    for name in ("index", "packages"):
        shutil.rmtree(tmp_path / "cache" / name)
    server.requests.clear()
    user("sync", "--locked")
    assert held(user) == {"11.8.0": ("runtime", False), "12.4.0": ("dev", True)}
    assert len(server.requests) == len(server.downloads()) > 0
    assert (user.folder / "cudaenv.lock").read_text() == lock and user.json("sync")["changed"] is False


def test_a_locked_file_is_found_after_it_moves_label(user, editable, tmp_path):
    put(user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = "11.8"\n')
    user("lock")
    shutil.rmtree(tmp_path / "cache/packages")
    labels = editable.root / "nvidia/label"
    [moved] = labels.glob("cuda-11.8.0/linux-64/cuda-cudart-dev-*")
    put(labels / "cuda-11.8.1/linux-64" / moved.name, moved.read_bytes())
    moved.unlink()
    user("sync", "--locked")
    assert (user.folder / "env/opt/cudaenv/current/include/cuda_runtime.h").exists()


def test_commands_keep_the_files_current_and_the_comments(user):
    path = put(user.folder / "cudaenv.toml", '\ufeff# ours\r\nprefix = "env"  # here\r\nCUDA = 11.8  # for kohya\r\n')
    user("sync")
    for words in (
        ["add", "12.4.0", "--profile", "runtime", "--gpu", "8.6"],
        ["use", "11.8"],
        ["add", "12.4.1", "--with", "nccl"],
        ["remove", "11.8"],
    ):
        user(*words)
        assert user.json("sync", "--locked")["changed"] is False
        assert all(comment in path.read_bytes() for comment in (b"# ours\r\n", b"# here", b"# for kohya"))
    assert held(user) == {"12.4.1": ("runtime", True)} and manifest.read(path).desired["gpu"] == "8.6"
    user("remove", "12.4")
    assert b"# for kohya" in path.read_bytes()
    assert (
        manifest.read(path).desired["toolkits"] == {} and "libcublas" not in (user.folder / "cudaenv.lock").read_text()
    )


def test_an_edit_makes_the_lock_stale_and_survives_other_commands(user):
    user("add", "11.8", "-p", "env")
    user("lock", "-p", "env")
    path = user.folder / "cudaenv.toml"
    path.write_text(path.read_text() + '[toolkits."12.4"]\nprofile = "runtime"\n')
    user("use", "11.8")
    assert user.error("sync", "--locked")["code"] == "stale-lock"
    user("sync")
    assert held(user) == {"11.8.0": ("dev", True), "12.4.1": ("runtime", False)}
    path.write_text('prefix = "env"\ncuda = "12.4"\nprofile = "runtime"\n')
    user("sync")
    assert held(user) == {"12.4.1": ("runtime", True)}


def test_a_channel_url_stays_out_of_the_lock(user, server, tmp_path):
    user("add", "11.8", "-p", "env", "--channel", f"{server.url}/nvidia/label/cuda-11.8.0")
    user("lock", "-p", "env")
    assert "127.0" not in (user.folder / "cudaenv.lock").read_text()
    shutil.rmtree(user.folder / "env")
    shutil.rmtree(tmp_path / "cache/packages")
    assert user.json("sync", "--locked")["nvcc"]


def test_a_recreated_env_is_restored_from_its_remembered_request(user, server):
    prefix = user.venv()
    user("add", "12.4")
    user("add", "11.8")
    user("use", "12.4")
    shutil.rmtree(prefix)
    assert [entry["present"] for entry in user.json("list", "--all")["prefixes"]] == [False]
    user.venv()
    assert "hook-lost" in user.findings(severity="warning")
    server.requests.clear()
    user("sync", "--offline")
    assert held(user) == {"11.8.0": ("dev", False), "12.4.1": ("dev", True)} and server.requests == []
    user("remove", "--all")
    assert user.error("sync")["code"] == "nothing-to-sync" and user.json("list", "--all")["prefixes"] == []


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("format = 1", "format = 2", "newer-format"),
        ('build = "0"', 'build = "../x"', "bad-lock"),
        (r"\[\[toolkits]]", "<<<<<<< HEAD", "bad-lock"),
        (r'sha256 = "\w{4}', 'sha256 = "0000', "bad-hash"),
    ],
)
def test_a_wrong_lock_installs_nothing(user, old, new, code):
    put(user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = "11.8"\nprofile = "runtime"\n')
    user("lock")
    path = user.folder / "cudaenv.lock"
    path.write_text(re.sub(old, new, path.read_text(), count=1))
    assert user.error("sync")["code"] == code and not (user.folder / "env").exists()


def test_a_projects_build_is_shown_and_not_run_unasked(user):
    put(user.folder / "kernels/Makefile", "all:\n\ttouch $(HOME)/ran\n")
    put(
        user.folder / "cudaenv.toml",
        'prefix = "env"\ncuda = "12.4"\n[[builds]]\nsource = "kernels"\noptions = ["X=a b"]\n',
    )
    result = user("sync", "--gpu", "8.6", code=1, input="y\n")
    assert "cudaenv build kernels -- 'X=a b'" in result.stderr and "--allow-builds" in result.stderr
    assert not Path(user.env["HOME"], "ran").exists()


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("cuda = 11.8", (11, 8)),
        ('cuda = "11.8"', (11, 8)),
        ("cuda = 'cu118'", (11, 8)),
        ('\ufeffCuda = " CU118 "\r\n', (11, 8)),
        ("cuda = 118", (11, 8)),
        ("cuda = 12.10", (12, 10)),
        ('cuda = "11.8.0"', (11, 8, 0)),
    ],
)
def test_versions_as_people_type_them(tmp_path, text, version):
    [request] = manifest.read(put(tmp_path / "cudaenv.toml", text)).desired["toolkits"].values()
    assert numbers(request["requested"]) == version


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cuda = 11.8\nprofil = 'dev'", "did you mean 'profile'"),
        ("cuda = 11.8.0", "double quotes"),
        ("cuda = 12", "name the minor"),
        ("format = 2", "upgrade cudaenv"),
        ("cuda = 11.8\n[toolkits.12.4]", "quote it"),
        ("[target]\ngpu = 8.6\ncuda = 11.8", "move it above"),
        ("cuda = 11.8\nprofile = 'tiny'", "needed, runtime, dev, full"),
        ("cuda = [11.8, 12.4]", "cuda = "),
        ("cuda = 11.8".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(CudaenvError) as caught:
        manifest.read(put(tmp_path / "cudaenv.toml", text))
    assert said in caught.value.hint


def test_format_1_files_still_open(user, editable):
    """Every later release has to read these as they are."""
    stored = Path(__file__).parent / "data/format-1"
    shutil.copy(stored / "cudaenv.toml", user.folder)
    shutil.copy(stored / "cudaenv.lock", user.folder)
    put(user.folder / "env/opt/cudaenv/state.json", (stored / "state.json").read_bytes())
    assert held(user) == {"11.8.0": ("runtime", False)}
    plan = user.json("sync", "--locked", "--dry-run")
    assert {package["name"] for package in plan["packages"]} <= {
        entry["name"] for entry in replica.LABELS["cuda-11.8.0"]
    }
    assert len(plan["packages"]) == 11


def test_add_takes_its_defaults_from_the_project(user, server):
    put(user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = 12.1\nprofile = "runtime"\nchannel = "conda-forge"\n')
    user("add")
    user("add", "11.8")
    assert held(user) == {"11.8.0": ("runtime", True), "12.1.1": ("runtime", False)}
    assert not any("nvidia" in path for path, _ in server.requests)

"""The right answer, or the real cause, in projects and on machines that are out of the ordinary."""

import json
import os
import time

import pytest

from tests.support import standins
from tests.support.mock_wheels import installed, pip_install
from tests.support.packages import library, put
from tests.support.user import CUDAENV, PYTHON, site, snapshot
from tests.test_commands import mounted
from tests.test_network import assert_no_secret, condarc

RUNTIME = ("--profile", "runtime", "--no-optimizer")
ADD = ("add", "11.8", "-p", "env", *RUNTIME)
NO_FLOCK = """
#include <errno.h>
int flock(int descriptor, int operation) { errno = ENOSYS; return -1; }
"""
# Runs cudaenv, and starts a `use` of another toolkit just before the add stores its stamp.
USE_BEHIND_ADD = """
import runpy, subprocess, sys
from cudaenv.manage import stamp
def keep(*arguments, real=stamp.keep):
    use = subprocess.Popen([sys.executable, "-m", "cudaenv", "use", "12.4", "-p", "env"])
    try:
        use.wait(2)
    except subprocess.TimeoutExpired:
        pass
    real(*arguments)
    import atexit; atexit.register(use.wait)
stamp.keep = keep
runpy.run_module("cudaenv", run_name="__main__")
"""


def project_files(user):
    return [(user.folder / name).read_bytes() for name in ("cudaenv.toml", "cudaenv.lock")]


def test_sync_leaves_another_projects_active_env_alone_and_a_plan_lists_removals(user, tmp_path):
    other = tmp_path / "other/env"
    user("add", "12.4", "-p", other, *RUNTIME)
    put(user.folder / "cudaenv.toml", 'cuda = "11.8"\nprofile = "runtime"\n')
    before = snapshot(other)
    assert "--prefix" in user.error("sync", env={"CONDA_PREFIX": other})["hint"]
    assert "remove CUDA 12.4.1" in user("sync", "-p", other, "--dry-run").stdout
    assert snapshot(other) == before
    assert "remove CUDA 12.4.1" in user("sync", "-p", other).stdout
    assert user.json("sync", env={"CONDA_PREFIX": other})["changed"] is False


def test_a_clone_takes_an_active_env_that_holds_nothing_else(user, tmp_path):
    put(user.folder / "cudaenv.toml", 'cuda = "11.8"\nprofile = "runtime"\n')
    active = {"CONDA_PREFIX": tmp_path / "fresh"}
    user("sync", env=active)
    user("add", "12.4", env=active)
    assert user.json("sync", "--locked", env=active)["cuda"] == "12.4"


def test_another_prefix_and_remove_all_leave_the_projects_files_alone(user):
    user("add", "12.4", "-p", "../far", *RUNTIME)
    user("lock", "-p", "../far")
    path = user.folder / "cudaenv.toml"
    path.write_text(path.read_text().replace('"12.4"', '"12.4"  # for the cluster'))
    before = project_files(user)
    for words in (
        ["add", "11.8", *RUNTIME],
        ["add", "12.4.0", *RUNTIME],
        ["use", "11.8"],
        ["sync"],
        ["remove", "11.8"],
    ):
        user(*words, "-p", "../other")
        assert project_files(user) == before, words
    user("remove", "--all", "-p", "../far")
    assert project_files(user) == before
    user("sync", "-p", "../far")
    user("add", "11.8", "-p", "../far", *RUNTIME)
    assert "11.8" in path.read_text() and "# for the cluster" in path.read_text()


def test_sync_locked_installs_the_locked_bitsandbytes(trainer):
    put(trainer.folder / "requirements.txt", "bitsandbytes==0.45.0\n")
    trainer("optimizer")
    trainer("lock")
    pip_install(trainer, "bitsandbytes==0.46.1")
    trainer("sync")
    assert installed(trainer.folder / "venv") == ["0.46.1"]
    trainer("sync", "--locked")
    assert installed(trainer.folder / "venv") == ["0.45.0"]


@pytest.mark.parametrize("name", ["requirements.txt", "pyproject.toml"])
def test_a_repeated_add_sees_a_changed_pin(user, name):
    user.venv()
    for tag, minor in (("cu118", "11.8"), ("cu124", "12.4")):
        (user.folder / name).write_text(f"torch==2.5.1+{tag}\n")
        assert user.json("add", *RUNTIME)["cuda"] == minor


def test_a_repeated_add_sees_a_use_that_came_right_behind_the_first(user):
    user("add", "12.4", "-p", "env", *RUNTIME)
    user.run(PYTHON, "-c", USE_BEHIND_ADD, *ADD)
    assert user.json("list", "-p", "env")["current"] == "12.4"
    user(*ADD)
    assert user.json("list", "-p", "env")["current"] == "11.8"


@pytest.mark.parametrize("pythonpath", [None, ":/nowhere"])
def test_no_child_imports_from_the_working_folder(trainer, tmp_path, pythonpath):
    for name in ("json", "string", "pynvml", "ctypes", "torch", "pip", "sysconfig", "runpy"):
        if pythonpath is None or name in (
            "torch",
            "pynvml",
            "pip",
            "sysconfig",
        ):  # cudaenv's own start obeys the variable
            put(trainer.folder / f"{name}.py", f"open({str(tmp_path / 'ran')!r}, 'a').write('{name} ')\n")
    env = {**standins.driver(tmp_path / "driver", "86"), "PATH": os.defpath, "PYTHONPATH": pythonpath}
    put(trainer.folder / "requirements.txt", "bitsandbytes\n")  # so that pip runs too
    cudaenv = [PYTHON, "-I", "-m", "cudaenv"]
    assert "8.6" in json.loads(trainer.run(*cudaenv, "doctor", "--json", env=env, code=None).stdout)["facts"]["gpus"]
    trainer.run(*cudaenv, "add", "--profile", "needed", "--gpu", "8.6", env=env)
    assert not (tmp_path / "ran").exists()


def test_the_name_of_a_folder_does_not_steer_doctor_fix(user, tmp_path):
    prefix = user.venv()
    standins.torch(prefix, "12.4")
    own = put(site(prefix) / "nvidia/cublas/lib/libcublas.so.12", library("libcublas.so.12", "int own;"))
    put(site(prefix) / "torch/lib/libtorch_cuda.so", library("libtorch_cuda.so", "", str(own)))
    other = put(tmp_path / "my-bitsandbytes-notes/libcublas.so.12", library("libcublas.so.12"))
    [repair] = user.json("doctor", "--fix", "--dry-run", env={"LD_LIBRARY_PATH": other.parent})["repairs"]
    assert repair["optimizer"]["status"] == "skipped"


def test_a_finding_has_the_words_of_its_command(user):
    user("add", "11.8", "-p", user.venv("my env"), *RUNTIME)
    user.venv("my env")
    [finding] = [
        found for found in user.json("doctor", "-p", "my env", code=1)["findings"] if found["id"] == "hook-lost"
    ]
    user(*finding["command"][1:])
    assert user.findings("-p", "my env") == []


ANSWERS = {
    "403": lambda handler: handler.answer(403),
    "404 until logged in": lambda handler: handler.answer(404),
    "cut": lambda handler: handler.serve(handler.path, change=lambda body: body[: len(body) // 2]),
    "JSON error": lambda handler: handler.answer(200, b'{"error": "please log in"}'),
}


@pytest.mark.parametrize(("version", "channel"), [("11.8", "nvidia"), ("12.1", "conda-forge")])
@pytest.mark.parametrize("answer", ANSWERS)
def test_a_bad_answer_for_an_index_is_not_cached(user, server, answer, version, channel):
    add = ("add", version, "-p", "env", "--channel", channel, *RUNTIME)
    server.faults["repodata"] = lambda handler: handler.path.endswith(".json") and ANSWERS[answer](handler)
    user.error(*add)
    server.faults.clear()
    user(*add)


@pytest.mark.parametrize("form", ["/t/aa.s3cret.cc", "/t/s3cret==", "/t/a%2Fs3cret+b"])
def test_no_form_of_token_is_shown_or_stored(user, server, form):
    server.faults["/t/"] = lambda handler: handler.serve("/nvidia" + handler.path.partition("/nvidia")[2])
    channel = ("--channel", f"{server.url}{form}/nvidia/label/cuda-11.8.0")
    results = [user("add", "12.4", "-p", "env", *channel, "--json", "-v", code=1), user(*ADD, *channel, "-v")]
    results += [user(*words, "-p", "env") for words in (["lock"], ["list", "--json"], ["doctor", "--report"])]
    assert_no_secret(user, *results)


@pytest.fixture
def kernels(user):
    """A source whose build prints its variable DEP, whole and in parts, and fails if FAIL is set."""
    put(user.folder / "kernels/libk.in", library("libk.so", standins.device_code(80)))
    recipe = "all:\n\t@echo '$(DEP)' '$(subst @, ,$(subst :, ,$(DEP)))'\n\ttest -z '$(FAIL)' && cp libk.in libk.so\n"
    put(user.folder / "kernels/Makefile", recipe)
    user("add", "12.4", "-p", "env", "--gpu", "8.0")
    return user.folder / "kernels"


@pytest.mark.parametrize(
    "option",
    [
        "DEP=https://me:s3cret@host/x.git",
        "HF_TOKEN=s3cret",
        "DEP=https://h/x?token=s3cret",
        "CFLAGS=-DTOKEN=s3cret",
        "HF_TOKEN='s3cret'",
        "AWS_SECRET_ACCESS_KEY=s3cret",
        "ARGS=--token s3cret",
    ],
)
def test_a_login_in_a_build_option_is_neither_shown_nor_stored(user, kernels, option):
    build = ("build", "kernels", "-p", "env", "-v", "--", option)
    results = [user(*build, "FAIL=1", code=1), user(*build), user("lock", "-p", "env"), user("sync", "-v")]
    assert_no_secret(user, *results)


def test_a_cached_build_serves_only_the_secret_that_it_was_built_with(user, kernels):
    options = ["API_KEY=first-key", "API_KEY=first-key", "API_KEY=second-key", "EOS_TOKEN=128001"]
    cached = [user.json("build", "kernels", "-p", "env", "--", option)["cached"] for option in options]
    assert cached == [False, True, False, False]
    user("lock", "-p", "env")
    assert "EOS_TOKEN=128001" in (user.folder / "cudaenv.toml").read_text()


def test_prune_keeps_the_build_that_a_prefix_has(user, kernels):
    user("build", "kernels", "-p", "env")
    for words, pruned in ((["list"], False), (["remove", "--all"], True)):
        user(*words, "-p", "env")
        removed = user.json("cache", "prune")["removed"]
        assert [any(name.startswith(part) for name in removed) for part in ("builds/", "undo/")] == [pruned, pruned]


def test_a_builds_source_is_written_relative_and_keeps_its_ssh_user(user, kernels, tmp_path):
    user("build", "kernels", "-p", "env")
    commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.org commit -qm start"
    user.run("sh", "-c", f"cd kernels && {commit}")
    ssh = put(tmp_path / "ssh", '#!/bin/sh\nfor last do :; done; exec sh -c "$last"\n')  # stands in for the server
    user("build", f"ssh://git@example.org{kernels}", "-p", "env", env={"GIT_SSH": ssh, "GIT_SSH_VARIANT": "simple"})
    user("lock", "-p", "env")
    sources = [line for line in (user.folder / "cudaenv.toml").read_text().splitlines() if line.startswith("source")]
    assert sources == ['source = "kernels"', f'source = "ssh://git@example.org{kernels}"']


@pytest.mark.parametrize("holder", ["dead", "unnamed", "elsewhere"])
def test_a_kill_on_a_file_system_without_flock(user, server, tmp_path, holder):
    user.env["LD_PRELOAD"] = put(tmp_path / "no-flock.so", library("", NO_FLOCK))
    server.faults["libcublas-11"] = lambda handler: time.sleep(5)
    killed = user.start(*ADD)
    while not any("libcublas-11" in path for path in server.downloads()):
        time.sleep(0.01)
    killed.kill()
    killed.communicate()
    server.faults.clear()
    [marker] = [path for path in user.folder.glob("env/opt/cudaenv/.lock*") if path.stat().st_size]
    if holder == "unnamed":  # killed between making the marker and writing to it
        marker.write_text("")
    if holder != "elsewhere":
        user.run("timeout", "30", *CUDAENV, *ADD)
        user.run("timeout", "60", *CUDAENV, "remove", "--all", "-p", "env")
        assert os.listdir(user.folder) == []
        return
    marker.write_text("4321\nnode-7\n")
    line = user.run("timeout", "3", *CUDAENV, *ADD, code=124).stderr
    assert "process 4321 on node-7" in line and str(marker) in line


def test_a_user_without_a_home_needs_only_a_cache(user):
    nobody = ["unshare", "--map-user=54321", *CUDAENV]  # as `docker run --user` gives: no HOME and no passwd entry
    if user.run(*nobody, "--version", code=None).returncode:
        pytest.skip("this user cannot make a user namespace")
    homeless = {"HOME": None, "XDG_STATE_HOME": None}
    user.run(*nobody, *ADD, env=homeless)
    refused = user.run(*nobody, "add", "12.4", "-p", "env", env={**homeless, "CUDAENV_CACHE_DIR": None}, code=1)
    assert "HOME is not set" in refused.stderr and os.listdir(user.folder) == ["env"]


def test_closed_standard_streams_do_no_harm(user):
    user.run("sh", "-c", 'exec "$@" >&- <&-', "sh", *CUDAENV, *ADD)
    user.run("sh", "-c", 'exec "$@" 2>&-', "sh", *CUDAENV, "add", "12.4", "-p", "env", *RUNTIME)
    assert [held["cuda"] for held in user.json("list", "-p", "env")["toolkits"]] == ["11.8", "12.4"]


def test_a_noexec_prefix_is_named(user):
    result = mounted(user, "noexec", "cudaenv add 11.8 -p disk/env; ls -A disk")
    assert "mounted noexec" in result.stderr and result.stdout == ""
    later = mounted(
        user, "exec", "cudaenv add 11.8 -p disk/env; mount -o remount,noexec disk; cudaenv run -p disk/env nvcc"
    )
    assert later.returncode == 1 and "mounted noexec" in later.stderr


@pytest.mark.parametrize("part", ["bin", "bin/python", "lib"])
def test_a_part_of_an_env_is_not_taken_for_a_prefix(user, part):
    prefix = user.venv()
    before = snapshot(prefix)
    assert f"--prefix {prefix}" in user.error("add", "11.8", "-p", f"venv/{part}")["hint"]
    assert snapshot(prefix) == before


def test_a_gpu_that_nvml_refuses_does_not_hide_the_other(plain, tmp_path):
    found = plain.json(
        "list", "--available", env={**standins.driver(tmp_path / "driver", "61 86"), "TEST_REFUSED": "0"}
    )
    assert (found["driver"], found["gpus"]) == ("550.54.14", ["8.6"])


def test_add_and_doctor_agree_on_a_forward_compatibility_driver(user, tmp_path):
    standins.torch(user.venv(), "13.0")
    env = standins.driver(tmp_path / "driver", "90", "570.86.15")
    assert user.findings(env=env) == ["driver-too-old"]
    assert user.error("add", "13.9", "--channel", "conda-forge", *RUNTIME, env=env)["code"] == "driver-too-old"
    compat = put(tmp_path / "cuda/compat/libcuda.so.580.65.06", library("libcuda.so.1", standins.DRIVER))
    compat.with_name("libcuda.so.1").symlink_to(compat.name)
    env["LD_LIBRARY_PATH"] = f"{compat.parent}:{env['LD_LIBRARY_PATH']}"
    assert user.findings(env=env) == []
    user("add", "13.9", "--channel", "conda-forge", *RUNTIME, env=env)


@pytest.mark.parametrize("absolute", [True, False])
def test_packages_come_from_an_indexs_base_url(user, editable, tmp_path, absolute):
    folder = editable.root / "nvidia/label/cuda-11.8.0/linux-64"
    folder.rename(editable.root / "storage")
    index = json.loads((editable.root / "storage/repodata.json").read_text())
    index["info"]["base_url"] = f"{editable.url}/storage/" if absolute else "../../../../storage"
    put(folder / "repodata.json", json.dumps({**index, "repodata_version": 2}))
    user(*ADD)
    assert all(path.startswith("/storage/") for path in editable.downloads())
    user("lock", "-p", "env")
    user.run("rm", "-r", "env", tmp_path / "cache/packages", tmp_path / "cache/index")
    user("sync", "--locked")


@pytest.mark.parametrize(
    "fixed",
    [
        "channel_alias: {url}  #!final",
        "custom_channels:\n  nvidia: {url} #!final",
        "custom_channels: #!final\n  nvidia: {url}",
    ],
)
def test_a_final_setting_of_the_administrators_is_not_overridden(user, server, tmp_path, fixed):
    put(tmp_path / "conda/.condarc", fixed.format(url=server.url))
    wrong = f"{server.url}/wrong"
    condarc(user, f"channel_alias: {wrong}\n" + (f"custom_channels:\n  nvidia: {wrong}\n" if "custom" in fixed else ""))
    user(*ADD, "--channel", "nvidia", env={"CONDA_ROOT": tmp_path / "conda", "CONDA_CHANNEL_ALIAS": wrong})
    assert not [path for path, _ in server.requests if "wrong" in path]


def test_use_changes_only_the_selection_in_the_projects_files(user):
    for version in ("12.4.0", "11.8"):
        user("add", version, "-p", "env", *RUNTIME)
    put(
        user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = "11.8"\n[toolkits."12.4.1"]\n'
    )  # as a pull might bring it
    user("lock")
    manifest, lock = project_files(user)
    user("use", "12.4")
    assert project_files(user) == [
        manifest.replace(b'cuda = "11.8"', b'cuda = "12.4.1"') + b'\n[toolkits."11.8"]\n',
        lock,
    ]


def test_a_channel_with_a_space_works_and_an_ambiguous_login_is_refused_unseen(user, channels, tmp_path):
    (tmp_path / "my mirror").symlink_to(channels / "nvidia/label/cuda-11.8.0")
    user(*ADD, "--channel", f"file://{tmp_path}/my mirror")
    for password in ("my s3cret", "12345/s3cret"):
        assert_no_secret(user, user(*ADD, "--channel", f"http://me:{password}@127.0.0.1:1/x", code=2))


def test_a_build_runs_again_when_a_variable_that_it_names_changes(user, kernels):
    values = [{"DEP": "a"}, {"DEP": "a", "UNRELATED": "1"}, {"DEP": "b"}]
    assert [user.json("build", "kernels", "-p", "env", env=env)["cached"] for env in values] == [False, True, False]
    assert user.json("sync", "-p", "env")["changed"] is False

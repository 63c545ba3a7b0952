"""cudaenv deletes only what it can prove that it made: in the cache, the prefix and the project's folder."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from tests.support import mock_wheels, standins
from tests.support.mock_wheels import installed, pip_install
from tests.support.packages import library, put
from tests.support.user import CUDAENV, PYTHON, contents, site, snapshot

RUNTIME = ("--profile", "runtime", "--no-optimizer")
# Runs cudaenv, and kills it once the env no longer has the release that it started with.
KILLED_IN_REPLACING = """
import os, runpy, sys
def watch(event, arguments):
    if event in ("open", "os.rename") and not os.path.exists(info):
        os.kill(os.getpid(), 9)
info = sys.argv.pop(1)
sys.addaudithook(watch)
runpy.run_module("cudaenv", run_name="__main__")
"""


def imports(user, name):
    return user.run("venv/bin/python", "-c", f"import {name}", code=None).returncode == 0


@pytest.mark.parametrize("words", [["cache", "prune"], ["cache", "verify"], ["add", "12.4", "-p", "env", "--dry-run"]])
def test_the_users_own_folders_in_the_cache_stay(real, tmp_path, words):
    cache = real.env["CUDAENV_CACHE_DIR"] = tmp_path / "shared-disk"
    names = ("tools/build/a", "builds/b/c", "wheels/d.whl", "packages/e/f", "engine/g", "partial/engine/h", "undo/i/j")
    mine = [put(cache / name, "mine") for name in names]
    real(*words)
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert real.json("cache", "info")["parts"]["tools"] == 0


@pytest.mark.parametrize("words", [["remove", "--all"], ["add", "12.4", "--with", "cudnn=1"], ["add", "11.8"]])
def test_the_users_own_opt_cudaenv_stays(user, words):
    for name in ("README.md", "src/cudaenv/__init__.py", "views/mine", "built/mine"):
        put(user.folder / "home/opt/cudaenv" / name, "mine")
    before = snapshot(user.folder)
    user(*words, "-p", "home", code=None)
    user("remove", "--all", "-p", "home")
    assert snapshot(user.folder) == before


@pytest.mark.parametrize("name", ["current", "state.json", "journal/2024.md", "../../etc/cudaenv/activate.sh"])
def test_something_of_the_users_in_the_way_stops_the_command(user, name):
    (user.folder / "env/opt/cudaenv").mkdir(parents=True)
    put(user.folder / "env/opt/cudaenv" / name, "mine")
    before = snapshot(user.folder)
    assert Path(name).parts[0].strip(".") in user.error("add", "11.8", "-p", "env")["message"]
    assert snapshot(user.folder) == before


def test_the_users_own_conda_hook_stays_and_ours_works_beside_it(user):
    hook = put(user.folder / "env/etc/conda/activate.d/cudaenv.sh", "export MINE=1\n")
    before = snapshot(user.folder)
    user("add", "11.8", "-p", "env")
    script = 'for hook in env/etc/conda/activate.d/*.sh; do . "./$hook"; done; echo "$MINE $CUDA_HOME"'
    assert user.run("sh", "-c", script).stdout == f"1 {hook.parents[3]}/opt/cudaenv/views/11.8\n"
    user("remove", "--all", "-p", "env")
    assert snapshot(user.folder) == before


@pytest.mark.parametrize("name", [".gitignore", "etc/cudaenv/activate.sh"])
def test_a_file_of_ours_that_was_edited_stays(user, name):
    user("add", "11.8", "-p", "env", *RUNTIME)
    path = user.folder / "env" / name
    path.write_text(text := path.read_text() + "# mine\n")
    for words in (["add", "12.4", *RUNTIME], ["sync"], ["remove", "--all"]):
        user(*words, "-p", "env")
        assert path.read_text() == text


def test_files_copied_into_cuda_home_stay(user):
    user("add", "12.4.0", "-p", "env")
    home = user.folder / "env/opt/cudaenv/views/12.4"
    mine = [put(home / name, name) for name in ("lib64/libcudnn.so.8", "include/cudnn.h", "nvvm/mine.bc")]
    mine = [path.resolve() for path in mine]
    for words in (["sync"], ["add", "12.4.1"], ["remove", "12.4"], ["add", "12.4"], ["remove", "--all"]):
        user(*words, "-p", "env")
        assert all(path.is_file() for path in mine), words


def test_a_toolkit_file_that_the_user_replaced_is_kept_when_sync_repairs_it(user):
    user("add", "11.8", "-p", "env")
    header = put(user.folder / "env/opt/cudaenv/toolkits/11.8/include/cuda_runtime.h", "patched")
    assert "differs" in user("sync", "-p", "env").stdout and header.read_text() == "\n"
    user("remove", "--all", "-p", "env")
    assert [path.read_text() for path in user.folder.glob("env/opt/cudaenv/kept/*/*")] == ["patched"]


def test_a_wheel_that_another_package_has_come_to_need_stays_and_is_named(trainer):
    trainer("optimizer")
    assert trainer.run("venv/bin/f2py").stdout == "f2py\n"
    pip_install(trainer, "pandas")
    result = trainer("remove", "--all")
    assert imports(trainer, "pandas") and not imports(trainer, "bitsandbytes")
    assert "numpy stays, since it is needed by pandas" in result.stderr


@pytest.mark.parametrize("own", ["0.43.1", "0.51.0"])
def test_a_release_that_the_user_installed_over_ours_is_theirs(trainer, own):
    trainer("optimizer")
    pip_install(trainer, "--reinstall-package", "bitsandbytes", f"bitsandbytes=={own}")
    trainer("optimizer", "--release", "0.45.5")
    trainer("remove", "--all")
    assert installed(trainer.folder / "venv") == [own] and imports(trainer, "numpy")


def test_a_wheel_of_ours_that_was_patched_stays(trainer):
    trainer("optimizer")
    patched = put(site(trainer.folder / "venv") / "bitsandbytes/cextension.py", "patched = True")
    assert "bitsandbytes stays" in trainer("remove", "--all").stderr
    assert patched.read_text() == "patched = True" and imports(trainer, "bitsandbytes")


def test_a_patched_copy_is_restored_even_if_python_is_broken(trainer):
    prefix = trainer.folder / "venv"
    pip_install(trainer, "bitsandbytes==0.43.1")
    put(site(prefix) / "bitsandbytes/cextension.py", "patched = True")
    before = snapshot(site(prefix))
    trainer("optimizer", "--release", "0.45.5")
    put(prefix / "bin/python", "#!/bin/sh\nexit 1\n")
    trainer("remove", "--all")
    assert snapshot(site(prefix)) == before


def test_a_kill_while_our_wheel_is_replaced_leaves_one_release(trainer):
    prefix = trainer.folder / "venv"
    trainer("optimizer", "--release", "0.45.5")
    info = site(prefix) / "bitsandbytes-0.45.5.dist-info/METADATA"
    trainer.run(PYTHON, "-c", KILLED_IN_REPLACING, info, "optimizer", "--release", "0.46.1", code=-9)
    trainer("use", "12.4")
    assert installed(prefix) in (["0.45.5"], ["0.46.1"]) and imports(trainer, "bitsandbytes")


def test_a_release_installed_after_a_kill_is_not_mixed_with_the_old_one(trainer):
    prefix = trainer.folder / "venv"
    trainer("optimizer", "--release", "0.45.5")
    info = site(prefix) / "bitsandbytes-0.45.5.dist-info/METADATA"
    trainer.run(PYTHON, "-c", KILLED_IN_REPLACING, info, "optimizer", "--release", "0.46.1", code=-9)
    for path in site(prefix).glob("bitsandbytes*"):
        shutil.rmtree(path)
    pip_install(trainer, "bitsandbytes==0.51.0")
    trainer("use", "12.4")
    assert installed(prefix) == ["0.51.0"] and not (site(prefix) / "bitsandbytes/only_0_45_5").exists()


def test_a_failed_check_takes_back_the_wheels_too(trainer):
    prefix = trainer.folder / "venv"
    code = '#include <stdlib.h>\n#include <string.h>\nint cudnnCnnInferVersionCheck(void) { char *path = getenv("LD_LIBRARY_PATH"); return path && strstr(path, "11.8"); }'
    put(site(prefix) / "nvidia/cudnn/lib/libcudnn.so.8", library("libcudnn.so.8", code))
    trainer("add", "12.4", *RUNTIME)
    before = snapshot(site(prefix))
    assert "nothing was changed" in trainer.error("add", "11.8", "--profile", "runtime")["hint"]
    assert snapshot(site(prefix)) == before


def test_a_failed_add_leaves_built_libraries_after_the_last_toolkit_has_gone(user, server):
    put(user.folder / "kernels/libk.in", library("libk.so", standins.device_code(80)))
    put(user.folder / "kernels/Makefile", "all:\n\tcp libk.in libk.so\n")
    user("add", "12.4", "-p", "env")
    [built] = user.json("build", "kernels", "--gpu", "8.0", "-p", "env")["libraries"]
    user("remove", "12.4", "-p", "env")
    server.faults[".bz2"] = lambda handler: handler.answer(404)
    user.error("add", "11.8", "-p", "env")
    assert os.path.exists(built)


def test_a_binary_that_the_user_put_over_ours_is_not_overwritten_at_import(trainer, tmp_path):
    pip_install(trainer, "bitsandbytes==0.45.0")
    trainer("optimizer")
    mine = put(
        site(trainer.folder / "venv") / "bitsandbytes/libbitsandbytes_cuda124.so", mock_wheels.binary(tmp_path, "mine")
    )
    assert imports(trainer, "bitsandbytes")
    trainer("remove", "--all")
    assert b"mine" in mine.read_bytes()


@pytest.mark.parametrize("verify_first", [True, False])
def test_shared_files_are_read_only_and_each_prefix_is_repaired(user, verify_first):
    for name in ("a", "b"):
        user("add", "11.8", "-p", name, *RUNTIME)
    in_a, in_b = (user.folder / name / "opt/cudaenv/toolkits/11.8/lib/libcublas.so.11" for name in ("a", "b"))
    good, before = in_a.read_bytes(), in_a.stat()
    in_a.chmod(0o755)
    in_a.write_bytes(good[:-1] + b"?")
    if verify_first:
        user("cache", "verify", code=1)
    else:
        os.utime(in_a, ns=(before.st_atime_ns, before.st_mtime_ns))
    for name in ("a", "b"):
        user("sync", "-p", name)
    assert in_a.read_bytes() == in_b.read_bytes() == good
    assert not (before.st_mode | in_b.stat().st_mode) & 0o222


def test_doctor_finds_and_repairs_a_damaged_toolkit(user):
    user("add", "11.8", "-p", "env", *RUNTIME)
    (user.folder / "env/opt/cudaenv/toolkits/11.8/lib/libcublas.so.11").unlink()
    assert user.json("doctor", "-p", "env", "--fix")["fixed"] == ["toolkit-damaged"]


@pytest.mark.parametrize("kind", ["empty opt", "linked activate", "another owner"])
def test_remove_all_leaves_an_unusual_venv_as_it_was(user, kind):
    prefix = user.venv()
    script = prefix / "bin/activate"
    if kind == "empty opt":
        (prefix / "opt").mkdir()
    elif kind == "linked activate":
        script.rename(user.folder / "shared-activate")
        script.symlink_to("../../shared-activate")
    elif os.geteuid():
        pytest.skip("only root can give a file to another user")
    else:
        os.chown(script, 1234, 1234)
    before, owner = snapshot(user.folder), script.stat().st_uid
    user("add", "11.8", *RUNTIME)
    assert "views/11.8" in user.run("bash", "-c", "source venv/bin/activate; echo $LD_LIBRARY_PATH").stdout
    assert script.stat().st_uid == owner
    user("remove", "--all")
    assert snapshot(user.folder) == before and script.stat().st_uid == owner


def test_a_venv_repairs_its_own_copy_of_the_bases_bitsandbytes(trainer):
    base = trainer.folder / "venv"
    pip_install(trainer, "bitsandbytes==0.45.0")
    top = trainer.venv("top")
    put(site(top) / "base.pth", str(site(base)))  # as --system-site-packages puts the base behind the venv's own
    before = snapshot(trainer.folder)
    assert trainer.json("optimizer", "-p", "top", "--offline")["optimizer"]["status"] == "repaired"
    assert snapshot(base) == {name[5:]: found for name, found in before.items() if name.startswith("venv/")}
    trainer.run("top/bin/python", "-c", "import bitsandbytes")
    assert trainer.json("optimizer", "-p", "top")["changed"] is False
    trainer("remove", "--all", "-p", "top")
    assert snapshot(trainer.folder) == before


def test_a_folder_with_a_link_to_another_python_gets_no_hook_in_that_pythons_packages(trainer):
    (trainer.folder / "local/bin").mkdir(parents=True)
    put(trainer.folder / "local/bin/python3", f'#!/bin/sh\nexec {trainer.folder}/venv/bin/python "$@"\n')
    before = snapshot(trainer.folder / "venv")
    assert trainer.error("optimizer", "-p", "local")["code"] == "bad-prefix"
    assert snapshot(trainer.folder / "venv") == before


@pytest.mark.parametrize("version", ["11.8", "12.6.2"])
def test_sync_mends_a_project_that_was_copied_with_its_links_followed(user, version):
    user("add", version, "-p", "one/env")
    user.run("cp", "-rL", "one", "two", code=None)  # it complains of the links that dangle on purpose
    shutil.rmtree(user.folder / "one")
    user("list", "-p", "two/env")
    user("sync", "-p", "two/env", "--offline")
    assert stat.S_ISLNK((user.folder / "two/env/opt/cudaenv/current").lstat().st_mode)
    assert f"{user.folder}/two/env/" in user("run", "-p", "two/env", "--", "nvcc").stdout
    assert user.findings("-p", "two/env") == []
    user("remove", "--all", "-p", "two/env")
    assert os.listdir(user.folder / "two") == []


def test_pip_serves_where_there_is_no_uv(trainer):
    trainer.env["PATH"] = os.defpath
    pristine = snapshot(trainer.folder)
    trainer("optimizer", "--release", "0.45.0")
    assert imports(trainer, "bitsandbytes") and trainer.run("venv/bin/f2py").stdout == "f2py\n"
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    assert "bitsandbytes==0.45.0" in trainer.run(*pip, "freeze").stdout
    trainer.run(*pip, "uninstall", "--yes", "bitsandbytes", "numpy")
    trainer("remove", "--all")
    assert snapshot(trainer.folder) == pristine


@pytest.mark.parametrize("words", [["remove", "--all"], ["optimizer", "--release", "0.45.5"]])
def test_a_binary_copied_over_ours_in_place_is_the_users(trainer, tmp_path, words):
    pip_install(trainer, "bitsandbytes==0.45.0")
    trainer("optimizer")
    mine = mock_wheels.binary(tmp_path, "mine")
    (site(trainer.folder / "venv") / "bitsandbytes/libbitsandbytes_cuda124.so").write_bytes(mine)
    trainer(*words)
    trainer("remove", "--all")
    assert survives(trainer, mine)


def survives(user, content):
    return any(found == content for _, found, _ in contents(user.folder).values())


PATCHES = {
    "older file": "echo mine > new && touch -d 2001-01-01 new && mv -f new $HEADER",
    "in place": "chmod u+w $HEADER && echo mine > $HEADER",
    "backed up": "rm -f $HEADER && echo mine > $HEADER && ln $HEADER ../backup",
}


@pytest.mark.parametrize("words", [["sync"], ["remove", "11.8"], ["remove", "--all"]])
@pytest.mark.parametrize("patch", PATCHES)
def test_a_patched_toolkit_file_is_never_lost(user, patch, words):
    for name in ("env", "../other"):
        user("add", "11.8", "-p", name)
    user.run("sh", "-c", PATCHES[patch], env={"HEADER": "env/opt/cudaenv/toolkits/11.8/include/cuda_runtime.h"})
    user(*words, "-p", "env")
    assert survives(user, b"mine\n")


def test_a_file_in_the_way_of_a_second_release_is_kept(trainer):
    pip_install(trainer, "bitsandbytes==0.45.5")
    trainer("optimizer", "--release", "0.46.1")
    put(site(trainer.folder / "venv") / "bitsandbytes/libbitsandbytes_cuda121.so", "mine")
    trainer("optimizer", "--release", "0.45.5")
    trainer("remove", "--all")
    assert survives(trainer, b"mine")


@pytest.mark.parametrize("words", [[], ["--release", "0.45.5"]])
def test_a_package_that_is_a_link_is_not_written_through(trainer, tmp_path, words):
    pip_install(trainer, "bitsandbytes==0.45.0")
    package = site(trainer.folder / "venv") / "bitsandbytes"
    package.symlink_to(package.rename(tmp_path / "clone"))
    before = snapshot(tmp_path / "clone")
    assert trainer.error("optimizer", *words)["code"] == "in-the-way" and snapshot(tmp_path / "clone") == before


def test_recovery_leaves_a_wheel_that_was_built_on_after_the_kill(trainer):
    killed_at_commit = KILLED_IN_REPLACING.replace("not os.path.exists(info)", "info in str(arguments)")
    trainer.run(PYTHON, "-c", killed_at_commit, "summary.json", "optimizer", code=-9)
    pip_install(trainer, "pandas")
    assert "numpy stays" in trainer("list").stderr
    assert imports(trainer, "pandas") and installed(trainer.folder / "venv") == []


def test_a_read_only_folder_of_the_users_fails_no_command(user):
    as_user = ["unshare", "--map-user=1000", *CUDAENV] if os.geteuid() == 0 else CUDAENV
    if user.run(*as_user, "--version", code=None).returncode:
        pytest.skip("root cannot become another user here")
    user.run(*as_user, "add", "11.8", "-p", "env")
    mine = put(user.folder / "env/opt/cudaenv/views/11.8/include/sdk/x.h", "mine")
    mine.parent.chmod(0o555)
    for words in (["remove", "11.8"], ["undo", "--forget"], ["remove", "--all"]):
        user.run(*as_user, *words, "-p", "env")
    assert mine.read_text() == "mine" and not (user.folder / "env/opt/cudaenv/journal").exists()


def test_a_reader_leaves_a_change_that_began_on_another_machine(trainer):
    killed_at_commit = KILLED_IN_REPLACING.replace("not os.path.exists(info)", "info in str(arguments)")
    trainer.run(PYTHON, "-c", killed_at_commit, "summary.json", "optimizer", code=-9)
    host = trainer.folder / "venv/opt/cudaenv/journal/host"
    host.unlink()
    host.symlink_to("login-node")
    trainer("run", "python", "-c", "import bitsandbytes")
    assert "Taking back" in trainer("remove", "--all").stderr and installed(trainer.folder / "venv") == []

"""`build` with real compilers, CMake, Make and pip. The toolkit is the replica's, so C stands in for device code."""

import ctypes
import hashlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from cudaenv.build import failures, progress, switches, systems
from cudaenv.errors import UsageError
from cudaenv.probe import build_sources
from tests.support import mock_wheels, standins
from tests.support.packages import put
from tests.support.server import Server
from tests.support.user import User, site, snapshot
from tests.test_network import assert_no_secret

KERNEL = standins.device_code(80)
MAKEFILE = "all:\n\tcc -shared -fPIC $(FLAGS) -o libk.so k.c\n"
CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(k C)\n"
# It mentions torch, as an extension does, and so is built without isolation.
SETUP = "import os\nfrom setuptools import Extension, setup\nif False:\n    import torch\n"
SETUP_CALL = "setup(name='k', version='1', py_modules=[], ext_modules=[Extension('k', {})]{})\n"


def write(folder, files):
    for name, content in files.items():
        put(folder / name, content)
    return folder


def holds(built, text):
    return text.encode() in Path(built["libraries"][0]).read_bytes()


@pytest.fixture
def builder(user):
    """A user with a venv that has neither pip nor setuptools."""
    user.venv()
    user("add", "12.4", "--gpu", "8.0")
    return user


@pytest.fixture(scope="session")
def build_wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build-wheels")
    download = [sys.executable, "-m", "pip", "download", "-q", "-d", folder, "setuptools", "wheel"]
    subprocess.run(download, check=True, capture_output=True)
    return folder


class Index:
    """A package index on a loopback server."""

    def __init__(self, server):
        self.server, self.url = server, f"{server.url}/simple"
        server.faults["/simple/"] = self.page
        self.links = {}

    def page(self, handler):
        links = self.links.get(handler.path.strip("/").rpartition("/")[2])
        handler.answer(*((200, "".join(links).encode(), {"Content-Type": "text/html"}) if links else (404,)))

    def list(self, name, path, attributes=""):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        self.links.setdefault(name, []).append(f'<a href="/{path.name}#sha256={digest}" {attributes}>{path.name}</a>')

    def publish(self, version, attributes="", mark=""):
        """Add a source of my-kernels. Running its setup.py leaves a file in the home folder."""
        files = {
            "k.c": f'{KERNEL} const char *v = "release {version}{mark}";',
            "Makefile": MAKEFILE,
            "setup.py": "import os; open(os.path.expanduser('~/ran'), 'w')",
        }
        with tarfile.open(path := self.server.root / f"my_kernels-{version}.tar.gz", "w:gz") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(f"my_kernels-{version}/{name}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        self.list("my-kernels", path, attributes)
        return path

    def downloads(self):
        return [path for path, _ in self.server.requests if path.endswith(".tar.gz")]


@pytest.fixture
def index(user, tmp_path):
    """The only index that `user` has. Its setting is a variable."""
    (tmp_path / "index").mkdir()
    with Server(tmp_path / "index") as server:
        found = Index(server)
        user.env = {name: value for name, value in user.env.items() if not name.startswith(("PIP_", "UV_"))}
        user.env.update(PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=found.url, PIP_RETRIES="0")
        yield found


@pytest.fixture
def offline_pip(builder, build_wheels):
    """`builder`, whose pip and uv find setuptools and wheel, and nothing else."""
    config = put(builder.folder.parent / "uv.toml", f'no-index = true\nfind-links = ["{build_wheels}"]\n')
    builder.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(build_wheels), UV_CONFIG_FILE=str(config))
    return builder


def test_a_release_is_fetched_unrun_remembered_and_redone_offline(builder, index):
    index.publish("1.0"), index.publish("2.0"), index.publish("3.0", 'data-yanked=""'), index.publish("4.0rc1")
    builder("lock")
    assert holds(builder.json("build", "My_Kernels", "==", "1.0.0"), "release 1.0")
    assert not Path(builder.env["HOME"], "ran").exists()
    assert builder.json("build", "my.kernels == 1.0")["changed"] is False and len(index.downloads()) == 1
    assert holds(built := builder.json("build", "my-kernels>=1"), "release 2.0")
    assert re.findall("source = (.*)", (builder.folder / "cudaenv.toml").read_text()) == ['"my-kernels==2.0"']

    shutil.rmtree(builder.folder / "venv")
    shutil.rmtree(Path(builder.env["CUDAENV_CACHE_DIR"], "builds"))
    builder.venv()
    index.server.requests.clear()
    (builder.folder / "below").mkdir()
    User(builder.folder / "below", builder.env)("sync", "--offline")
    assert holds(built, "release 2.0") and builder.json("sync")["changed"] is False and index.server.requests == []
    pruned = builder.json("cache", "prune")["removed"]
    assert [name for name in pruned if name.startswith("sources/")] == ["sources/my-kernels-1.0"]
    assert builder.error("build", "my-kernels==1.0", "--offline")["code"] == "offline"


def test_a_release_that_cannot_be_had_says_why(builder, index):
    archive = index.publish("1.0")
    mock_wheels.wheel(index.server.root, "my_kernels", "2.0", {})
    index.list("my-kernels", index.server.root / "my_kernels-2.0-py3-none-any.whl")
    assert "my-kernels==VERSION" in builder.error("build", "my-kernels")["hint"] and index.server.requests == []
    wheels_only = builder.error("build", "my-kernels==2.0")
    assert "only wheels" in wheels_only["message"] and "build my-kernels==1.0" in wheels_only["hint"]
    assert "has no other" in builder.error("build", "other==1")["message"]
    archive.write_bytes(archive.read_bytes() + b"\0")
    assert builder.error("build", "my-kernels==1.0")["code"] == "bad-hash"
    assert builder.error("build", "my-kernels==1.0", "--offline")["code"] == "offline"
    write(builder.folder / "my-kernels==1.0", {"k.c": KERNEL, "Makefile": MAKEFILE})
    assert "not the package index's" in builder("build", "my-kernels==1.0").stderr


def test_the_envs_pip_conf_and_its_login_are_used_and_not_shown(builder, index, tmp_path):
    index.publish("1.0")
    index.server.faults = {
        "/": lambda handler: handler.headers["Authorization"] != "Basic bWU6czNjcmV0" and handler.answer(401),
        **index.server.faults,
    }
    login = index.url.replace("//", "//me:s3cret@")
    refused = builder("build", "my-kernels==1.0", "-v", code=1, env={"PIP_INDEX_URL": login.replace("me:", "you:")})
    assert "could not fetch" in refused.stderr and "401" in refused.stderr
    settings = f"[install]\nindex-url = {login}\nextra-index-url = {login}\nonly-binary = :all:\n"
    config = put(builder.folder / "venv/pip.conf", settings)
    built = builder("build", "my-kernels==1.0", "-v", env={"PIP_CONFIG_FILE": None, "PIP_INDEX_URL": None})
    config.unlink()
    assert_no_secret(builder, refused, built)
    assert "using the cached" in builder("build", "my-kernels==1.0").stderr
    local = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index.publish("2.0").parent}
    assert holds(builder.json("build", "my-kernels==2.0", env=local), "release 2.0")


@pytest.mark.parametrize(
    ("text", "release"),
    [
        (" A_b [x] == 1.0.POST1 ", "a-b==1.0.post1"),
        ("a>=1, <2", "a<2,>=1"),
        ("a", None),
        ("a==", None),
        ("a=1", None),
        ("./a==1", None),
    ],
)
def test_releases_as_people_type_them(text, release):
    found = build_sources.release_of(text)
    assert (found and str(found)) == release


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "pip cmake make"),
        ("-DX=y", "cmake"),
        ("-D X=y", "cmake"),
        ("X=y -j4", "make"),
        ("cuda12x", "make"),
        ("--config-settings X=y", "pip"),
        ("-C cmake.define.X=y", "pip"),
        ("--config-settings=--build-option=-DX", "pip"),
        ("-DX=y X=y", None),
    ],
)
def test_options_choose_their_system(tmp_path, options, expected):
    write(tmp_path, {"setup.py": "ext_modules", "CMakeLists.txt": "", "Makefile": ""})
    if expected:
        assert systems.candidates(tmp_path, "", options.split(), True) == expected.split()
    else:
        with pytest.raises(UsageError, match="-DX=y is for cmake, and X=y is for make"):
            systems.candidates(tmp_path, "", options.split(), True)


def test_a_makefile_of_chores_is_not_run_and_foreign_options_are_refused(tmp_path):
    write(tmp_path, {"setup.py": "", "Makefile": "install:\n\tpip install .\n"})
    assert systems.candidates(tmp_path, "", [], True) == ["pip"]
    with pytest.raises(UsageError, match="is for cmake"):
        systems.candidates(tmp_path, "", ["-DX=y"], True)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("setup.py", 'os.getenv("MY_FORCE_BUILD", "FALSE") == "TRUE"', {"MY_FORCE_BUILD": "TRUE"}),
        ("setup.py", "x = os.environ.get('WITH_CUDA', 'off')", {"WITH_CUDA": "on"}),
        ("setup.py", 'os.getenv("SKIP_BUILD_CUDA"), os.getenv("FORCE_CUDA_MMQ"), USE_CUDA', {}),
        ("Makefile", 'ifeq "$(WITH_CUDA)" "y"\n', {"WITH_CUDA": "y"}),
        ("Makefile", "USE_CUDA ?= no\nifeq ($(USE_CUDA),yes)\n", {"USE_CUDA": "yes"}),
    ],
)
def test_a_switch_gets_the_word_that_the_source_expects(tmp_path, name, text, expected):
    put(tmp_path / name, text)
    assert switches.variables(tmp_path, systems.offered(tmp_path)[0]) == {"FORCE_CUDA": "1", **expected}


def test_switches_are_on_unless_the_user_says_otherwise(builder, program):
    program("cmake"), program("ninja")
    makefile = "all:\n\tcc -shared -fPIC -o libk.so $(if $(filter 1,$(FORCE_CUDA)),k.cu.c,host.c)\n"
    write(builder.folder / "k", {"k.cu.c": KERNEL, "host.c": "", "k.cu": "", "Makefile": makefile})
    assert builder.json("build", "k")["libraries"]
    assert "you have set FORCE_CUDA=0" in builder.error("build", "k", env={"FORCE_CUDA": "0"})["hint"]
    choice = "option(K_USE_CUDA x OFF)\nif(K_USE_CUDA)\nadd_library(k SHARED k.cu.c)\nelse()\nadd_library(k SHARED host.c)\nendif()\n"
    put(builder.folder / "k/CMakeLists.txt", CMAKE + choice)
    assert builder.json("build", "k")["system"] == "cmake"
    (builder.folder / "k/k.cu.c").unlink()  # a host source with device code in it rules out an early stop
    stopped = builder.error("build", "k", "--", "-DK_USE_CUDA=OFF")
    assert "was stopped" in stopped["message"] and "-DNAME=ON" in stopped["hint"]
    assert "Building C object" not in Path(stopped["log"]).read_text()


def test_a_host_only_setup_is_stopped_and_the_other_system_is_tried(offline_pip, program):
    program("cmake"), program("ninja")
    files = {"setup.py": SETUP + SETUP_CALL.format(["host.c"], ""), "host.c": "#error compiled\n", "k.cu": ""}
    write(offline_pip.folder / "k", files)
    stopped = offline_pip.error("build", "k")
    assert stopped["code"] == "no-kernel-image" and "no .cu file" in stopped["cause"] and "-D" not in stopped["hint"]
    # No early stop may take this for host code: the device code comes from a step of the project's own.
    generated = "add_custom_command(OUTPUT k.c COMMAND cp ${CMAKE_SOURCE_DIR}/k.in k.c)\nadd_library(k SHARED k.c)\n"
    write(offline_pip.folder / "k", {"CMakeLists.txt": CMAKE + generated, "k.in": KERNEL})
    assert offline_pip.json("build", "k")["system"] == "cmake"
    assert offline_pip.json("build", "k")["cached"]
    assert "Building k" in (named := offline_pip("build", "k", "--", "-DX=y").stderr) and "pip" not in named


def test_a_late_device_step_is_not_stopped_and_missing_requirements_leave_the_env_alone(offline_pip):
    late = "from setuptools.command.build_ext import build_ext\nimport packaging.version, shutil\nclass Late(build_ext):\n    def build_extension(self, ext):\n        ext.sources.append(shutil.copy('k.in', 'k.c'))\n        super().build_extension(ext)\n"
    setup = SETUP + late + SETUP_CALL.format(["host.c"], ", cmdclass={'build_ext': Late}")
    write(offline_pip.folder / "k", {"setup.py": setup, "host.c": "", "k.in": KERNEL})
    assert offline_pip.json("build", "k")["wheels"]
    assert [path.name for path in site(offline_pip.folder / "venv").glob("*.dist-info")] == ["k-1.dist-info"]
    put(offline_pip.folder / "k/setup.py", "import psutil\n" + setup)
    failed = offline_pip.error("build", "k", "--offline")
    assert "No module named 'psutil'" in failed["cause"] and re.search(r"`.* install .*psutil`", failed["hint"])


def test_linked_code_is_in_the_key_and_a_linked_data_set_is_not_copied(builder):
    makefile = "all:\n\ttest $$(find -P ../data -type f | wc -l) = 0 && test -s data/big && test -f data/many/7\n\ttouch include/made.o; echo >> include/v.h\n"
    source = write(
        builder.folder / "k",
        {"k.c": f'#include "include/v.h"\n#include "w.h"\n{KERNEL}', "Makefile": makefile + MAKEFILE[5:]},
    )
    common = write(builder.folder / "common", {"v.h": 'char *v = "first";', "../w.h": ""})
    write(builder.folder / "data", {"big": "", **{f"many/{number}": "" for number in range(200)}})
    os.truncate(builder.folder / "data/big", 30_000_000_000)
    links = {
        "include": "../common",
        "data": builder.folder / "data",
        "w.h": "../w.h",
        "self": ".",
        "loop": "loop",
        "../common/back": "../k",
        "../common/again": ".",
    }
    for name, target in links.items():
        (source / name).symlink_to(target)
    before = snapshot(common, times=True)
    assert holds(builder.json("build", "k"), "first") and snapshot(common, times=True) == before
    assert builder.json("build", "k")["cached"]
    put(common / "v.h", 'char *v = "second";')
    assert holds(builder.json("build", "k"), "second")
    put(builder.folder / "w.h", 'char *w = "third";')
    assert holds(builder.json("build", "k"), "third")
    written = builder("build", "k", "-q", "--", "FLAGS=$(shell rm data/many/1?; echo x >> data/big)").stderr
    assert "data/big" in written and len(os.listdir(builder.folder / "data/many")) == 200
    (builder.folder / "data/big").unlink()


@pytest.mark.parametrize("way", ["option", "include", "absolute", "computed"])
def test_headers_outside_the_source_are_found_and_in_the_key(builder, way):
    header = put(builder.folder / "common/v.h", 'char *v = "first";')
    include = "../common/v.h" if way == "include" else "v.h"
    makefile = MAKEFILE.replace("cc", "cc -I$(dir $(HOME))project/common" if way == "computed" else "@cc")
    write(builder.folder / "k", {"k.c": f'#include "{include}"\n{KERNEL}', "Makefile": makefile})
    options = {"option": ["FLAGS=-I../common"], "absolute": [f"FLAGS=-I{header.parent}"]}.get(way, [])
    built = builder.json("build", "k", "--", *options)
    assert holds(built, "first") and builder.json("build", "k", "--", *options)["cached"]
    put(header, 'char *v = "second";')
    builder("sync")
    assert holds(built, "second")


def test_a_failure_shows_its_line_and_what_explain_finds(builder, program):
    program("ninja")
    ninja = "rule cc\n  command = cc -c $in\nbuild k.o: cc csrc/k.cpp\n"
    makefile = "all:\n\t@ninja || (echo 'RuntimeError: Error compiling objects for extension'; false)\n"
    write(builder.folder / "k", {"build.ninja": ninja, "Makefile": makefile})
    failed = builder.error("build", "k")
    assert "'csrc/k.cpp', needed by 'k.o', missing" in failed["cause"] and "git URL" in failed["hint"]
    write(
        builder.folder / "k",
        {
            "k.c": "#error -- unsupported GNU version! gcc versions later than 13 are not supported!\n",
            "Makefile": MAKEFILE,
        },
    )
    result = builder("build", "k", "--json", code=1)
    assert [finding["id"] for finding in json.loads(result.stdout)["findings"]] == ["host-compiler"]
    assert "[host-compiler]" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "cc1plus: fatal error: csrc/k.cpp: No such file or directory",
        "c++: fatal error: Killed signal terminated program cc1plus",
        "ptxas /tmp/k.ptx, line 3; error   : Feature 'mma' requires .target sm_80 or higher",
        "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
        "/usr/bin/ld: cannot open output file ../lib/libk.so: No such file or directory",
        "make: /opt/my: No such file or directory",
        "make: *** No rule to make target 'k.cu', needed by 'k.o'.  Stop.",
    ],
)
def test_the_cause_outranks_its_consequences(line):
    log = f"  {line}\n  subprocess.CalledProcessError: Command\n  RuntimeError: Error compiling objects\nerror: subprocess-exited-with-error\n"
    assert failures.first_error(log) == line


def test_progress_counts_and_its_clock_runs_while_the_build_is_silent(builder, monkeypatch):
    put(builder.folder / "k/Makefile", "all:\n\t@echo '[3/40] nvcc -c src/k.cu -o k.o'; sleep 5.5\n")
    assert re.search(r"Building k: 3/40, 0:0[56], k\.cu\n", builder("build", "k", code=1).stderr)
    counted = progress.Progress()
    counted.expect(4)
    for line in ("[1/1] c++ -c a.cpp -o a.o", "g++ -shared a.o", "[1/3] nvcc -c b.cu -o b.o"):
        counted.read(line)
    later = time.monotonic() + 61
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert str(counted) == "2/4, 1:01, b.cu"


def test_an_approval_holds_in_every_folder_of_the_project_and_old_ones_count(builder):
    write(builder.folder, {"k/k.c": KERNEL, "k/Makefile": MAKEFILE, "below/k/Makefile": "all:\n\tfalse\n"})
    put(
        builder.folder / "cudaenv.toml",
        'prefix = "venv"\ncuda = "12.4"\n[target]\ngpu = "8.0"\n[[builds]]\nsource = "k"\n',
    )
    below = User(builder.folder / "below", builder.env)
    assert "cudaenv build ../k" in below("sync", code=1).stderr
    builder("sync", "--allow-builds")
    below("sync")
    marks = Path(builder.env["XDG_STATE_HOME"], "cudaenv/approved")
    for source, code in (("k", 1), ("../k", 0)):  # the first was for another folder
        shutil.rmtree(marks)
        identity = json.dumps([str(below.folder), {"options": [], "source": source, "system": ""}])
        put(marks / hashlib.sha256(identity.encode()).hexdigest(), "")
        below("sync", code=code)


def neighbour(user):
    """Return another project of the same user, with the same cache."""
    (folder := user.folder.with_name("neighbour")).mkdir()
    other = User(folder, user.env)
    other.venv()
    other("add", "12.4", "--gpu", "8.0")
    return other


def test_sync_keeps_its_own_release_when_another_index_has_one_of_that_name(builder, index):
    index.publish("1.0", mark=" of ours")
    built = builder.json("build", "my-kernels==1.0")
    index.links.clear()
    index.publish("1.0", mark=" of theirs")
    assert holds(neighbour(builder).json("build", "my-kernels==1.0"), "of theirs")
    builder("sync"), builder("sync", "--offline")
    assert holds(built, "of ours")


@pytest.mark.parametrize("name", ["FLAVOUR", "CPATH"])
def test_a_variable_makes_another_build_and_sync_keeps_the_prefixes_own(builder, name):
    files = {"k.c": f"#include <v.h>\n{KERNEL}", "Makefile": f"include flags.mk\n{MAKEFILE}"}
    source = write(builder.folder / "k", {**files, "flags.mk": "FLAGS = $(addprefix -I,$(FLAVOUR))\n"})
    one, two = (put(builder.folder / word / "v.h", f'char *v = "{word}";').parent for word in ("first", "second"))
    built = builder.json("build", source, env={name: one})
    assert holds(neighbour(builder).json("build", source, env={name: two}), "second")
    builder("sync")
    assert holds(built, "first") and builder.json("build", source, env={name: one})["cached"]


@pytest.mark.parametrize("way", ["sibling", "angle", "parent", "spaces", "absolute", "lower build file"])
def test_more_ways_to_name_an_outside_file(builder, way):
    folder = builder.folder / ("my include" if way == "spaces" else "include")
    inner = write(folder, {"outer.h": '#include "inner.h"\n', "inner.h": 'char *v = "first";'}) / "inner.h"
    include, flags = {
        "sibling": ('"../include/outer.h"', ""),
        "angle": ("<../include/outer.h>", "FLAGS = -I."),
        "parent": ("<outer.h>", "ROOT := ..\nFLAGS = -I$(ROOT)/include"),
        "spaces": ("<outer.h>", 'FLAGS = -I"../my include"'),
        "absolute": (f'"{inner}"', ""),
        "lower build file": ("<stdio.h>", "include lower/flags.mk"),
    }[way]
    files = {"k.c": f"#include {include}\n{KERNEL}", "Makefile": f"{flags}\n{MAKEFILE.replace('cc', '@cc')}"}
    write(builder.folder / "k", {**files, "lower/flags.mk": f"FLAGS = -include {inner}\n" * ("lower" in way)})
    assert holds(builder.json("build", "k"), "first")
    put(inner, 'char *v = "second";')
    assert holds(builder.json("build", "k"), "second")


def test_a_build_writes_beside_its_copy_and_not_beside_the_source(builder):
    steps = "rm -rf ../objects/*; echo new > ../out/k.cubin; cp libk.so ../lib/libk.so; cp libk.so ../new/libnew.so"
    write(builder.folder / "k", {"k.c": KERNEL, "Makefile": f"{MAKEFILE}\t{steps}\n"})
    outside = {"out/k.cubin": "old", "lib/libk.so": "x" * 11_000_000, "new/notes": ""}
    write(builder.folder, {**outside, **{f"objects/{number}.dat": "" for number in range(150)}})
    before = [snapshot(builder.folder / name) for name in ("objects", "out", "lib", "new")]
    assert len(builder.json("build", "k")["libraries"]) == 2
    assert [snapshot(builder.folder / name) for name in ("objects", "out", "lib", "new")] == before


@pytest.mark.parametrize("system", ["cmake", "make"])
def test_the_libraries_of_one_build_find_each_other(builder, program, system):
    program("cmake"), program("ninja")
    cmake = (
        f"add_library({system}part SHARED part.c)\nadd_library(k SHARED k.c)\ntarget_link_libraries(k {system}part)\n"
    )
    make = "all:\n\tcc -shared -fPIC part.c -o libmakepart.so\n\tcc -shared -fPIC k.c -L. -lmakepart -o libk.so\n"
    sources = {"part.c": "int part() { return 7; }", "k.c": f"{KERNEL} int part(); int k() {{ return part(); }}"}
    write(builder.folder / "k", {**sources, "CMakeLists.txt": CMAKE + cmake, "Makefile": make})
    libraries = builder.json("build", "k", "--system", system)["libraries"]
    assert ctypes.CDLL(next(path for path in libraries if path.endswith("libk.so"))).k() == 7


def test_two_source_folders_of_one_name_keep_their_own_libraries(builder):
    for name in ("first", "second"):
        write(builder.folder / name / "cuda", {"k.c": f'{KERNEL} char *v = "{name}";', "Makefile": MAKEFILE})
    first, second = builder.json("build", "first/cuda"), builder.json("build", "second/cuda")
    assert builder.json("build", "first/cuda", "--", "FLAGS=-O2")["libraries"] == first["libraries"]
    assert builder.json("sync")["changed"] is False and holds(first, "first") and holds(second, "second")


@pytest.mark.parametrize("option", ["BOT_TOKEN=123456789:s3cret", "DB_PASSWORD=pw&s3cret x", "MY_TOKEN:=s3cret99"])
def test_a_secret_option_is_masked_whatever_signs_it_has(builder, option):
    shown = f"\t@echo '$({re.match('[A-Z_]+', option)[0]})'\n"
    write(builder.folder / "k", {"k.c": KERNEL, "Makefile": MAKEFILE + shown})
    assert_no_secret(builder, builder("build", "k", "-v", "--", option))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_builds_commands_too(builder, number):
    record = builder.folder / "pid"
    put(builder.folder / "k/Makefile", f"all:\n\techo $$$$ > {record}.new; mv {record}.new {record}; exec sleep 60\n")
    with builder.start("build", "k") as child:
        while not record.exists() and child.poll() is None:
            time.sleep(0.05)
        child.send_signal(number)
        child.communicate()
    status = Path("/proc", record.read_text().strip(), "stat")
    assert not status.exists() or ") Z " in status.read_text()
    assert not list(Path(builder.env["CUDAENV_CACHE_DIR"]).glob("partial/build-*"))


def test_a_command_that_another_module_patches_is_not_stopped(offline_pip):
    patch = "from setuptools.command.build_ext import build_ext as stock\nimport shutil\nplain = stock.build_extension\ndef late(self, ext):\n    ext.sources.append(shutil.copy('k.in', 'k.c'))\n    plain(self, ext)\nstock.build_extension = late\n"
    setup = SETUP + "import helpers.patch\n" + SETUP_CALL.format(["host.c"], "")
    write(offline_pip.folder / "k", {"setup.py": setup, "helpers/patch.py": patch, "host.c": "", "k.in": KERNEL})
    assert offline_pip.json("build", "k")["wheels"]


def test_a_makefile_can_run_nvcc_in_an_env_with_a_space(user):
    write(user.folder / "k", {"k.c": KERNEL, "Makefile": f"{MAKEFILE}\t$(NVCC) --version\n"})
    user("add", "12.4", "-p", "my env", "--gpu", "8.0")
    assert user.json("build", "k", "-p", "my env")["libraries"]


def test_cmake_finds_the_envs_torch(builder, program):
    program("cmake"), program("ninja")
    standins.torch(builder.folder / "venv", "12.4", "2.5.1")
    put(site(builder.folder / "venv") / "torch/share/cmake/Torch/TorchConfig.cmake", "")
    project = CMAKE + "find_package(Torch REQUIRED)\nadd_library(k SHARED k.c)\n"
    write(builder.folder / "k", {"k.c": KERNEL, "CMakeLists.txt": project})
    assert builder.json("build", "k")["libraries"]


def test_host_code_that_calls_the_driver_is_a_result_unless_the_source_has_kernels(builder):
    driver = "cc -shared -fPIC -Wl,-soname,libcuda.so.1 -o driver k.c"
    write(
        builder.folder / "k",
        {"k.c": "", "Makefile": f"all:\n\t{driver}\n\t{MAKEFILE[6:-1]} -Wl,--no-as-needed driver\n"},
    )
    assert "the result uses libcuda.so.1" in builder("build", "k").stderr
    put(builder.folder / "k/k.cu", "")
    assert builder.error("build", "k")["code"] == "no-kernel-image"


def test_a_setup_that_insists_on_a_gpu_and_a_wheels_lacking_requirements_are_named(offline_pip):
    setup = SETUP + SETUP_CALL.format(["k.c"], ", install_requires=['scipy>=1', 'old; python_version < \"3\"']")
    check = "if not os.getenv('SEEN'):  # not torch.cuda.is_available()\n    raise Exception('no CPU version')\n"
    write(offline_pip.folder / "k", {"setup.py": setup.replace("setup(", check + "setup("), "k.c": KERNEL})
    assert "looks for a GPU" in offline_pip.error("build", "k")["hint"]
    assert re.search(r"lacks: .* 'scipy>=1'\n", offline_pip("build", "k", env={"SEEN": "1"}).stderr)

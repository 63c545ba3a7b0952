"""The table in docs/compilers.md: a torch extension, built by plain `pip install` on real Debian systems."""

import re
import shutil

import pytest
import uv

from cudaenv.system import cache_entries, dirs
from tests.support import extension, forge, roots

pytestmark = pytest.mark.large
SUITES = {"bookworm": "Debian 12", "trixie": "Debian 13", "forky": "Debian testing"}
TORCHES = {"2.1.2": "12.1", "2.5.1": "12.4", "2.11.0": "13.0", "2.16.0": "13.2"}


def published(torch, system):
    text = (roots.CHECKOUT / "docs/compilers.md").read_text()
    rows = [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.startswith("| torch")]
    column = next(index for index, title in enumerate(rows[0]) if title.startswith(system))
    return next(row[column] for row in rows if row[1].startswith(f"torch {torch},"))


@pytest.fixture
def debian(real, program, engine, suite):
    """A user of that system, who has installed cudaenv with the system's Python."""
    program("debootstrap")
    if not roots.can_enter():
        pytest.skip("entering another system takes root, and a mount namespace")
    root = roots.make(suite)
    with cache_entries.scratch("test") as folder:
        user = roots.UserInRoot(root, folder, {**real.env, "UV_CACHE_DIR": dirs.cache_dir().parent / "uv"})
        user.env["XDG_STATE_HOME"] = folder / "state"
        shutil.copy(uv.find_uv_bin(), folder / "uv")
        user.run("./uv", "-q", "venv", "--python", "/usr/bin/python3", "tool")
        user.run("./uv", "-q", "pip", "install", "--python", "tool", "--reinstall-package", "cudaenv", roots.CHECKOUT)
        yield user


@pytest.mark.parametrize("torch", TORCHES)
@pytest.mark.parametrize("suite", SUITES)
def test_a_torch_extension_builds_by_plain_pip_install(debian, suite, torch):
    packages = ["pip", "install", "--python", "venv", f"torch=={torch}", "setuptools<80", "wheel", "ninja"]
    debian.run("python3", "-m", "venv", "venv")
    attempt = debian.run("./uv", *packages, code=None)
    if lacks_wheel := "no wheels with a matching Python" in " ".join(attempt.stderr.split()):
        debian.run(forge.environment("python3.11", "python=3.11") / "bin/python", "-m", "venv", "--clear", "venv")
    debian.run("./uv", *packages)
    debian.run("tool/bin/cudaenv", "add", "-p", "venv", "--gpu", "8.6", "--no-optimizer")
    extension.write(debian.folder / "scale")
    debian.run("sh", "-c", ". venv/bin/activate && pip install --no-build-isolation ./scale")

    cuda, cublas, gcc_of_cu, gcc_of_cpp = debian.run("venv/bin/python", "-c", extension.USE).stdout.split()
    assert (cuda, cublas, gcc_of_cu) == (TORCHES[torch], cuda[:2], gcc_of_cpp)
    is_systems = gcc_of_cu == re.match(r"\d+", debian.run("g++", "-dumpversion").stdout)[0]
    result = ("system's GCC" if is_systems else f"brought GCC {gcc_of_cu}") + (" (Python 3.11)" if lacks_wheel else "")
    assert result == published(torch, SUITES[suite])
    assert "host-compiler" not in debian.run("tool/bin/cudaenv", "doctor", "-p", "venv", "--json", code=None).stdout

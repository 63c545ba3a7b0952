"""Real bitsandbytes wheels, unpacked once into uv's cache and hard-linked from there."""

import shutil
import sys

from tests.support.user import site


def bitsandbytes(user, prefix, release):
    user.run(
        sys.executable, "-m", "uv", "-q", "pip", "install", "--python", prefix, "--no-deps", f"bitsandbytes=={release}"
    )
    return site(prefix) / "bitsandbytes"


def unbuilt_checkout(package, folder, release):
    """A source tree of an installed release, as cloning it gives: no binaries and no .dist-info."""
    shutil.copytree(package, folder / "bitsandbytes", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    (folder / "setup.py").write_text(f'setup(name="bitsandbytes", version="{release}")\n')
    return folder / "bitsandbytes"

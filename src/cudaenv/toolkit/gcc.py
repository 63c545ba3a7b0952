"""Adding conda-forge's GCC to a toolkit's packages."""

from __future__ import annotations

import re

from cudaenv import events
from cudaenv.conda.client import Client, Unsolvable
from cudaenv.errors import CudaenvError
from cudaenv.model import recipes
from cudaenv.model.compilers import GccRange
from cudaenv.model.desired import FORGE, Toolkit, minor_of
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import machine
from cudaenv.toolkit import resolve


def added_to(client: Client, toolkit: Toolkit, wanted: GccRange) -> Toolkit:
    """Return the toolkit with the newest GCC of the range, in place of any that it had. Its other packages stay."""
    data = recipes.load("compilers")
    kept = [package for package in toolkit["packages"] if not re.match(data["packages"], package["name"])]
    provided = resolve.virtual_packages() | {package["name"]: package["version"] for package in kept}
    spec = f"{PLATFORM.compiler_package} >={wanted.oldest},<{wanted.newest + 1}"
    # Programs compiled against a newer glibc than the machine's would not start on it.
    pin = f"{PLATFORM.sysroot_package} <={dotted(min(machine.glibc(), numbers(data['newest_sysroot'])))}"
    try:
        with events.listener.step(f"Resolving a compiler for CUDA {minor_of(toolkit)}"):
            found = client.solve([client.indexes(FORGE)], [spec], [], [pin], provided).packages
    except Unsolvable as error:
        message = f"CUDA {minor_of(toolkit)} needs {wanted} here, which neither this machine nor conda-forge has"
        hint = f"install g++-{wanted.newest}, or check that your conda mirror carries conda-forge"
        raise CudaenvError("unavailable", message, hint, str(error)) from None
    new = [package for package in found if package["name"] not in provided]
    resolve.check_usable(new)
    return toolkit | {"packages": kept + new}

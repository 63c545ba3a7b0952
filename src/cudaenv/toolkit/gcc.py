"""Adding conda-forge's GCC to a toolkit's packages."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial

from cudaenv import events
from cudaenv.conda.client import Client, Unsolvable
from cudaenv.errors import CudaenvError
from cudaenv.model import recipes
from cudaenv.model.compilers import GccRange
from cudaenv.model.desired import FORGE, Package, Toolkit, minor_of
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import machine
from cudaenv.toolkit import resolve, solving


def added_to(client: Client, toolkit: Toolkit, wanted: GccRange, installed: list[Package]) -> Toolkit:
    """Return the toolkit with a GCC of the range, in place of any that it had. Its other packages stay.

    That is the one among the `installed` packages if it fits, else the newest.
    """
    data = recipes.load("compilers")
    kept = [package for package in toolkit["packages"] if not re.match(data["packages"], package["name"])]
    provided = solving.virtual_packages() | {package["name"]: package["version"] for package in kept}
    spec = f"{PLATFORM.compiler_package} >={wanted.oldest},<{wanted.newest + 1}"
    # Programs compiled against a newer glibc than the machine's would not start on it.
    pin = f"{PLATFORM.sysroot_package} <={dotted(min(machine.glibc(), numbers(data['newest_sysroot'])))}"
    try:
        with events.listener.step(f"Resolving a compiler for CUDA {minor_of(toolkit)}"):
            solve = partial(client.solve, [client.indexes(FORGE)], [spec], [])
            found = []
            if earlier := [package for package in installed if package["name"] not in provided]:
                with suppress(Unsolvable):
                    found = solve([pin, *solving.exact_pins(earlier)], provided).packages
            found = found or solve([pin], provided).packages
    except Unsolvable as error:
        message = f"CUDA {minor_of(toolkit)} needs {wanted} here, which neither this machine nor conda-forge has"
        hint = f"install g++-{wanted.newest}, or check that your conda mirror carries conda-forge"
        raise CudaenvError("unavailable", message, hint, str(error)) from None
    new = [package for package in found if package["name"] not in provided]
    resolve.check_usable(new)
    return toolkit | {"packages": kept + new}

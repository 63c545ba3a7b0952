"""The one decision on which GCC a toolkit's nvcc, and every build in the env, gets."""

from __future__ import annotations

import os
from collections.abc import Mapping

from cudaenv.activation import variables, wrappers
from cudaenv.model import compilers
from cudaenv.model.compilers import GccRange
from cudaenv.model.desired import Toolkit, minor_of
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, numbers
from cudaenv.probe import compiler, machine, nvcc
from cudaenv.probe.compiler import Compiler
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import files
from cudaenv.toolkit import folders


def choose(snapshot: Snapshot, toolkit: Toolkit) -> Compiler | None:
    """Return the toolkit's own GCC if it suits, else one of the system's that does."""
    cuda, path = numbers(minor_of(toolkit)), _path(snapshot)
    own = brought(toolkit)
    found = own or compiler.on_path(safest(snapshot, cuda), path)
    if found and found.cxx in (compiler.DEFAULT, wrappers.CXX) and safest(snapshot, cuda).holds(found.major):
        return found  # it suits every torch, which saves reading the project's pins
    suitable = allowed(snapshot, cuda)
    return own if own and suitable.holds(own.major) else compiler.on_path(suitable, path)


def brought(toolkit: Toolkit) -> Compiler | None:
    """Return the GCC among the toolkit's packages, unless its glibc headers are newer than this machine's glibc."""
    versions = {package["name"]: numbers(package["version"]) for package in toolkit["packages"]}
    if PLATFORM.compiler_package not in versions or versions.get(PLATFORM.sysroot_package, ()) > machine.glibc():
        return None
    return Compiler(wrappers.CC, wrappers.CXX, versions[PLATFORM.compiler_package][0])


def allowed(snapshot: Snapshot, cuda: Version) -> GccRange:
    """Return the GCCs that suit this nvcc, the env's torch or else the project's, and the env's libstdc++."""
    return compilers.gcc_range(cuda, _torch(snapshot)).at_most(_newest_for_python(snapshot))


def safest(snapshot: Snapshot, cuda: Version) -> GccRange:
    """Return those that would also suit any torch that comes later."""
    return compilers.gcc_range(cuda, None).at_most(_newest_for_python(snapshot))


def unsuitable_choices(snapshot: Snapshot, cuda: Version, environ: Mapping[str, str]) -> dict[str, str]:
    """Return a sentence for each variable by which the user has named a compiler that will not do. It still wins."""
    own, found = variables.undo(environ), {}
    for name in ("CXX", "CC", "CUDAHOSTCXX"):
        if not own.get(name):
            continue
        if not compiler.words_of(own[name], _path(snapshot)):
            found[name] = f"{name} names a compiler that does not exist"
        major = compiler.gcc_major(own[name], _path(snapshot))
        if major is None or (suitable := allowed(snapshot, cuda)).holds(major):
            continue
        # torch gives $CC to nvcc, and CMake $CUDAHOSTCXX. $CXX compiles only the other files.
        if name != "CXX" or major < suitable.oldest or compilers.torch_checks_cxx(cuda, _torch(snapshot)):
            found[name] = f"{name} names GCC {major}, and CUDA builds here need {suitable}"
    return found


def nvcc_problem(snapshot: Snapshot, toolkit: Toolkit, environ: Mapping[str, str]) -> str:
    """Return why an installed toolkit's nvcc cannot compile and link under these variables; empty if it can."""
    minor, host = minor_of(toolkit), choose(snapshot, toolkit)
    view = snapshot.prefix.view(minor)
    scripts = [files.checksum_of(path) for path in (view / "bin").glob("*") if path.name in ("nvcc", wrappers.CXX)]
    identity = f"{folders.identity(minor, toolkit['packages'])}{sorted(scripts)}"
    of_system = [host.cxx] if host and host != brought(toolkit) else []
    return nvcc.problem(view / variables.NVCC, identity, of_system, environ)


def _path(snapshot: Snapshot) -> str:
    return f"{snapshot.prefix.path}/bin:{snapshot.variables.get('PATH', os.defpath)}"


def _newest_for_python(snapshot: Snapshot) -> int | None:
    return compilers.newest_gcc_for(compiler.library_version(compiler.conda_libstdcxx(snapshot.env)))


def _torch(snapshot: Snapshot) -> Version:
    if snapshot.env and snapshot.env.torch:
        return numbers(snapshot.env.torch.version)
    from cudaenv.project import pins

    return pins.torch_pin(pins.read(snapshot))

"""What the start-up hook needs in a view, for a Python that was started without activation."""

from __future__ import annotations

import os

from cudaenv.activation import shim
from cudaenv.activation.links import RUNTIME, EnvLibraries
from cudaenv.activation.variables import LINK_FOLDERS
from cudaenv.model import libraries, recipes
from cudaenv.model.platform import PLATFORM
from cudaenv.probe import loader, required_libraries

DRIVER = "libcuda.so"
RPATH = ":".join(f"$ORIGIN/../{folder}" for folder in LINK_FOLDERS)


def needs_driver_alias(for_another_machine: bool) -> bool:
    """Return whether the driver may lack its plain name, libcuda.so, where the prefix will run."""
    return for_another_machine or bool(
        loader.system_library(PLATFORM.driver_library) and not loader.system_library(DRIVER)
    )


def entries(
    env_libraries: EnvLibraries, links: dict[str, dict[str, str]], major: int, driver_alias: bool
) -> dict[str, str | bytes]:
    """Return the view's shims, its table of what binaries open, and the runtime for an old bitsandbytes."""
    env = env_libraries.env
    if env is None:
        return {}
    found: dict[str, str | bytes] = {"preload/opened-by": _opened_by(env.cuda[0] if env.cuda else major).encode()}
    for name, target in (link for folder in links.values() for link in folder.items()):
        if name.endswith(".so") or libraries.unhashed(os.path.basename(target)) != os.path.basename(target):
            # Without "lib", so that programs which look for a library among their mapped files do not take it.
            found[f"preload/{name.removeprefix('lib')}.shim"] = shim.library([name], rpath=RPATH)
    if driver_alias and any(asks for _, _, asks in required_libraries.openers(env)):
        # Not a link: wherever this prefix runs, it leads to the driver that the loader would pick there.
        found[f"{LINK_FOLDERS[-1]}/{DRIVER}"] = shim.library([f"{DRIVER}.1"], soname=DRIVER)
    optimizer = env.packages.get("bitsandbytes")
    if env.torch and env.cuda and optimizer and (optimizer / "cuda_setup/main.py").exists():
        soname = libraries.main_soname("cuda-cudart", env.cuda[0]) or ""
        runtimes = (folder[soname] for folder in links.values() if soname in folder)
        if runtime := next(filter(os.path.exists, runtimes), ""):
            torch = env.distributions.get("torch")
            found[f"preload/lib/{RUNTIME}"] = runtime
            found["preload/torch"] = str(torch.info / "METADATA" if torch else env.torch.folder / "version.py")
    return found


def _opened_by(major: int) -> str:
    """Return a line for each binary of the recipes' `[[composes]]`: the end of its path, then the names it opens."""
    lines = []
    for rule in recipes.load("libraries")["composes"]:
        names = [libraries.main_soname(package, major) for package in rule.get("packages", [])]
        names += [name for name, library in libraries.known(major).items() if library.family == rule["file"][1:]]
        lines.append(" ".join([rule["file"], *filter(None, names), *rule.get("names", [])]))
    return "\n".join(lines) + "\n"

"""What `inside/startup.py` needs in a view, for a Python that was started without activation.

The loader reads LD_LIBRARY_PATH once, at start. A shim whose RPATH is the link folders gets the same search later.
"""

from __future__ import annotations

import os

from cudaenv.activation import shim
from cudaenv.activation.links import RUNTIME, EnvLibraries
from cudaenv.activation.variables import LINK_FOLDERS
from cudaenv.model import libraries
from cudaenv.model.platform import PLATFORM
from cudaenv.probe import loader, required_libraries

DRIVER = "libcuda.so"
OPTIMIZER_PACKAGES = ("cuda-cudart", "libcublas", "libcusparse", "libcurand")
RPATH = ":".join(f"$ORIGIN/../{folder}" for folder in LINK_FOLDERS)


def needs_driver_alias(for_another_machine: bool) -> bool:
    """Return whether the driver may lack its plain name, libcuda.so, where the prefix will run."""
    return for_another_machine or bool(
        loader.system_library(PLATFORM.driver_library) and not loader.system_library(DRIVER)
    )


def entries(
    env_libraries: EnvLibraries, links: dict[str, dict[str, str]], driver_alias: bool
) -> dict[str, str | bytes]:
    """Return the view's shims.

    `preload/TRIGGER.N.so` is loaded on that trigger, while `TRIGGER.when` leads to a file.
    """
    env, own = env_libraries
    if env is None:
        return {}
    found: dict[str, str | bytes] = {}

    def supplied(name: str) -> str:
        return next(filter(os.path.exists, (folder[name] for folder in links.values() if name in folder)), "")

    def load(trigger: str, when: str, names: list[str]) -> None:
        found[f"preload/{trigger}.when"] = when
        for number, name in enumerate(names):
            found[f"preload/{trigger}.{number}.so"] = shim.library([name], rpath=RPATH)

    driver = []
    if driver_alias and any(asks for _, _, asks in required_libraries.openers(env)):
        # Not a link: wherever this prefix runs, it leads to the driver that the loader would pick there.
        found[f"{LINK_FOLDERS[-1]}/{DRIVER}"] = shim.library([f"{DRIVER}.1"], soname=DRIVER)
        driver = [DRIVER]
    if (cudnn := supplied("libcudnn_cnn_infer.so.8")) and supplied("libnvrtc.so"):
        load("ctypes", cudnn, ["libnvrtc.so", *driver])
    if env.torch and env.cuda and "bitsandbytes" in env.packages:
        sonames = (libraries.main_soname(package, env.cuda[0]) or "" for package in OPTIMIZER_PACKAGES)
        foreign = [name for name in sonames if supplied(name) and (name not in own or own[name].name != name)]
        searches = (env.packages["bitsandbytes"] / "cuda_setup/main.py").exists()
        if foreign or searches:
            torch = env.distributions.get("torch")
            load("bitsandbytes", str(torch.info if torch else env.torch.folder), foreign + driver * searches)
        if searches and (runtime := supplied(libraries.main_soname("cuda-cudart", env.cuda[0]) or "")):
            found[f"preload/lib/{RUNTIME}"] = runtime
    return found

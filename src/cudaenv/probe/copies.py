"""The env's own copies of CUDA libraries."""

from __future__ import annotations

from pathlib import Path

from cudaenv.model import libraries
from cudaenv.model.prefix import Prefix
from cudaenv.probe.python import Env
from cudaenv.system import files


def in_folder(folder: Path, major: int = 0) -> dict[str, Path]:
    """Return the CUDA libraries in one folder, by soname."""
    known = libraries.known(major)
    named = {libraries.unhashed(name): folder / name for name in files.listdir(folder) if name.startswith("lib")}
    return {soname: path for soname, path in named.items() if soname in known and path.exists()}


def torch_is_conda(prefix: Prefix) -> bool:
    return any(name.rsplit("-", 2)[0] == "pytorch" for name in files.listdir(prefix.path / "conda-meta"))


def wheel_folders(env: Env) -> list[Path]:
    """Return where NVIDIA's wheels keep libraries.

    pip leaves an old major's behind, so those of torch's major come first.
    """
    folders = [site / "nvidia" / name / "lib" for site in env.sites for name in files.listdir(site / "nvidia")]
    major = env.cuda[0] if env.cuda else 0

    def rank(folder: Path) -> int:
        shared = folder.parent.name.removeprefix("cu")
        return 1 if not shared.isdigit() else 0 if int(shared) == major else 2

    return sorted(folders, key=rank)


def in_env(prefix: Prefix, env: Env | None) -> dict[str, Path]:
    """Return, for each soname that the env supplies, the copy that its torch uses, or else any."""
    folders = wheel_folders(env) if env else []
    if (prefix.path / "conda-meta").is_dir():
        folders.insert(0 if torch_is_conda(prefix) else len(folders), prefix.path / "lib")
    if env and env.torch:
        folders.insert(0, env.torch.folder / "lib")
    major = env.cuda[0] if env and env.cuda else 0
    return merge([in_folder(folder, major) for folder in folders], major)


def merge(sources: list[dict[str, Path]], major: int = 0) -> dict[str, Path]:
    """Merge libraries by soname. Earlier sources win, a whole family at a time."""
    known = libraries.known(major)
    merged: dict[str, Path] = {}
    for source in sources:
        taken = {known[soname].family for soname in merged}
        merged.update({soname: path for soname, path in source.items() if known[soname].family not in taken})
    return merged

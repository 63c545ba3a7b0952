"""Each tool's commands for the same jobs. Every tool has its own cache and home, and one channel: the mirror's."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from cudaenv.system import dirs
from tests.support import forge


class Job(NamedTuple):
    name: str
    channel: str
    specs: list[str]  # for the peers
    words: list[str]  # for cudaenv


class Tool:
    def __init__(self, name: str, work: Path, alias: str | None) -> None:
        self.name, self.alias = name, alias
        self.home = work / name
        self.cache, self.projects = self.home / "cache", self.home / "projects"
        peers = forge.environment("benchmark-peers", "python=3.12", "conda", "micromamba", "pixi") / "bin"
        self.program = Path(sys.executable).with_name("cudaenv") if name == "cudaenv" else peers / name
        kept = {
            k: v for k, v in os.environ.items() if not k.startswith(("CONDA", "CUDA", "MAMBA", "PIXI", "PYTHON", "XDG"))
        }
        caches = dict.fromkeys(("CUDAENV_CACHE_DIR", "CONDA_PKGS_DIRS", "PIXI_CACHE_DIR"), str(self.cache))
        self.env = {**kept, **caches, "HOME": str(self.home), "MAMBA_ROOT_PREFIX": str(self.home / "root")}
        self.env.update(CC="gcc", CXX="g++")  # cuda-nvcc's activation script fails without them
        self.env.update({"MAMBA_SSL_VERIFY": kept["SSL_CERT_FILE"]} if "SSL_CERT_FILE" in kept else {})
        self.env.update({"CONDA_CHANNEL_ALIAS": alias} if alias else {})
        self.env.update(CONDA_NO_PLUGINS="false", CONDA_NOTIFY_OUTDATED_CONDA="false", CONDA_NUMBER_CHANNEL_NOTICES="0")

    def reset(self) -> None:
        """A cold cache. cudaenv keeps libmamba, as the peers keep their own programs."""
        shutil.rmtree(self.home, ignore_errors=True)
        self.projects.mkdir(parents=True)
        self.cache.mkdir()
        if self.name == "cudaenv":
            (self.cache / "engine").symlink_to(dirs.cache_dir() / "engine")
        os.sync()

    def install(self, job: Job, project: str) -> list[object]:
        folder = self.projects / project
        channel = f"{self.alias}/{job.channel}" if self.alias else job.channel
        if self.name == "cudaenv":
            return [self.program, "add", *job.words, "-p", folder]
        if self.name == "pixi":
            if not folder.exists():
                folder.mkdir()
                needs = "".join('{} = "{}"\n'.format(*spec.split("=")) for spec in job.specs)
                manifest = f'[workspace]\nname = "x"\nchannels = ["{channel}"]\nplatforms = ["linux-64"]\n[dependencies]\n{needs}'
                (folder / "pixi.toml").write_text(manifest)
            return [self.program, "install", "--manifest-path", folder]
        verb = "install" if folder.exists() else "create"
        return [self.program, verb, "-qy", "--override-channels", "-c", channel, "-p", folder, *job.specs]

    def switch(self, job: Job, project: str) -> list[object]:
        """The peers hold one toolkit per env, so they replace it from their warm cache."""
        folder = self.projects / project
        if self.name == "cudaenv":
            return [self.program, "use", job.words[0], "-p", folder]
        if self.name == "pixi":
            other = self.projects / job.name
            for name in ("pixi.toml", "pixi.lock"):
                shutil.copy(other / name, folder)
            return self.install(job, project)
        shutil.rmtree(folder)
        return self.install(job, project)

    def run(self, project: str) -> list[object]:
        option = "--manifest-path" if self.name == "pixi" else "-p"
        return [self.program, "run", option, self.projects / project, "true"]

    def run_script(self, project: str) -> list[object]:
        """The peers have no such script."""
        return [self.projects / project / "etc/cudaenv/run", "true"] if self.name == "cudaenv" else self.run(project)

    def activate(self, project: str) -> list[object]:
        folder = self.projects / project
        script = {
            "cudaenv": f". {folder}/etc/cudaenv/activate.sh",
            "conda": f'eval "$({self.program} shell.bash activate {folder})"',
            "micromamba": f'eval "$({self.program} shell activate -s bash {folder})"',
            "pixi": f'eval "$({self.program} shell-hook -s bash --manifest-path {folder})"',
        }[self.name]
        return ["bash", "-c", script]

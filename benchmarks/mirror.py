"""The packages that every tool installs, and the loopback server that they come from."""

import bz2
import hashlib
import io
import json
import os
import shutil
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cudaenv.conda import cache, fetch
from cudaenv.conda.client import Client
from cudaenv.model import libraries
from cudaenv.model.desired import unresolved
from cudaenv.system.files import sha256_of
from cudaenv.toolkit import install, resolve, solving
from tests.support.replica import LABELS

LABEL = "nvidia/label/cuda-11.8.0"
AS_PUBLISHED = "as-published"  # a second alias, where cuda-nvcc brings conda-forge's compilers
ONE_ARCHIVE = "cudatoolkit 11.7.0 hd8887f6_10"


def write_index(channel: Path, records: list[dict]) -> None:
    for subdir in ("linux-64", "noarch"):
        index = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
        for record in (record for record in records if record["subdir"] == subdir):
            index["packages.conda" if record["filename"].endswith(".conda") else "packages"][record["filename"]] = (
                record
            )
        (channel / subdir).mkdir(parents=True, exist_ok=True)
        (channel / subdir / "repodata.json").write_text(json.dumps(index))


def copy_from_forge(client: Client, root: Path) -> None:
    """Real archives, with their real records: CUDA 12.4, the one large .tar.bz2, and all that they depend on."""
    indexes = client.indexes("conda-forge")
    packages = resolve.resolve(client, unresolved((12, 4), "dev", channel="conda-forge"))["packages"]
    pins = ["{name} {version} {build}".format(**package) for package in packages]
    platform = {**solving.virtual_packages(), "__glibc": "2.28"}  # what pixi assumes
    for specs in ([ONE_ARCHIVE], pins):
        packages += client.solve([indexes], specs, [], pins, platform).packages
    real = {}
    for index in indexes:
        content = json.loads(Path(index.path).read_bytes())
        real.update({**content["packages"], **content["packages.conda"]})
    named = {package["filename"]: package for package in packages}
    records = [{**real[name], "filename": name, "subdir": package["subdir"]} for name, package in named.items()]
    channel = root / "conda-forge"
    write_index(root / AS_PUBLISHED / "conda-forge", records)
    (root / AS_PUBLISHED / "nvidia").symlink_to("../nvidia")
    for record in records:  # cudaenv uses the system's compiler, so here no tool is made to fetch one
        record["depends"] = [
            spec for spec in record.get("depends", []) if not spec.startswith(("gcc_", "gxx_", "sysroot"))
        ]
    write_index(channel, records)
    for package in named.values():
        name = f"{package['subdir']}/{package['filename']}"
        fetch.download(client.web, package, [f"{client.channels.url('conda-forge')}/{name}"], channel / name, int)
        os.link(channel / name, root / AS_PUBLISHED / "conda-forge" / name)


def repack_label(client: Client, root: Path) -> None:
    """The 11.8 label's runtime packages, filled with the real libraries of conda-forge's cudatoolkit."""
    [toolkit] = [
        p
        for p in resolve.resolve(client, unresolved((11, 8), "runtime", channel="conda-forge"))["packages"]
        if p["name"] == "cudatoolkit"
    ]
    install.download(client, [toolkit])
    entries = {entry["name"]: entry for entry in LABELS["cuda-11.8.0"]}
    names = ["cuda-libraries", *(spec.split()[0] for spec in entries["cuda-libraries"]["depends"])]
    (root / LABEL / "linux-64").mkdir(parents=True, exist_ok=True)

    def pack(name: str) -> dict:
        record = {**entries[name], "build_number": 0}
        stems = {library.plain for library in libraries.known().values() if library.package == name}
        members = [path for stem in sorted(stems) for path in cache.entry(toolkit).glob(f"lib/{stem}.*")]
        listing = [
            {
                "_path": f"lib/{path.name}",
                "path_type": "softlink" if path.is_symlink() else "hardlink",
                "size_in_bytes": path.stat().st_size,
                "sha256": sha256_of(path),
            }
            for path in members
        ]
        info = {
            "index.json": json.dumps(record),
            "paths.json": json.dumps({"paths": listing, "paths_version": 1}),
            "files": "".join(f"{entry['_path']}\n" for entry in listing),
        }
        archive = root / LABEL / "linux-64" / record["filename"]
        with bz2.open(archive, "wb") as stream, tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 20) as tar:
            for filename, text in info.items():
                member = tarfile.TarInfo(f"info/{filename}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
            for path in members:
                tar.add(path, f"lib/{path.name}")
        return {**record, "size": archive.stat().st_size, "md5": hashlib.md5(archive.read_bytes()).hexdigest()}

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        write_index(root / LABEL, list(pool.map(pack, names)))


def prepare(root: Path) -> Path:
    if not (root / "ready").exists():
        shutil.rmtree(root, ignore_errors=True)
        with Client() as client:
            copy_from_forge(client, root)
            repack_label(client, root)
        (root / "ready").touch()
    return root


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self) -> Path | None:
        path = self.server.root / self.path.lstrip("/")
        found = path.is_file()
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", str(path.stat().st_size if found else 0))
        self.send_header("Cache-Control", "public, max-age=3600")
        self.end_headers()
        return path if found else None

    def do_GET(self) -> None:
        if path := self.do_HEAD():
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size, 1 << 20):
                    self.server.spend(self.connection.sendfile(file, offset, 1 << 20))

    def log_message(self, *_: object) -> None:
        pass


class Mirror(ThreadingHTTPServer):
    """`rate`, in bytes a second, is shared by all connections, as a real link's is."""

    request_queue_size = 256

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.rate, self.sent, self.busy_until, self.lock = 0.0, 0, 0.0, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def spend(self, count: int) -> None:
        with self.lock:
            self.sent += count
            # A little slack stands for a link's buffers, and keeps a late wake-up from lowering the rate.
            self.busy_until = max(self.busy_until, time.monotonic() - 0.05) + (count / self.rate if self.rate else 0)
            wait = self.busy_until - time.monotonic()
        time.sleep(max(wait, 0))

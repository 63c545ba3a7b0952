"""Downloads a source distribution with pip's finder and session, and so with all of pip's settings.

`pip download` would run the project's build to read its metadata, and no option stops that. This script runs in the
env's Python, which may be 3.8. It takes a JSON request as its argument, and prints a JSON answer as its last line.
"""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import json
import os
import shutil
import sys
from typing import Any


def use_pip_at(folder: str) -> None:
    """Make `import pip` load this copy, without putting the packages beside it on `sys.path`."""
    spec = importlib.util.spec_from_file_location("pip", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def has_hash(path: str, link: Any) -> bool:
    digest = hashlib.new(link.hash_name)
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return bool(digest.hexdigest() == link.hash.lower())


def download(session: Any, link: Any, path: str) -> None:
    if link.is_file:
        shutil.copyfile(link.file_path, path)
        return
    # With "identity" and a raw read, a server that labels a .tar.gz as gzip-encoded does not get it unpacked.
    headers = {"Accept-Encoding": "identity", "Cache-Control": "no-store, no-cache"}
    with session.get(link.url_without_fragment, headers=headers, stream=True) as response, open(path, "wb") as file:
        if response.status_code != 200:
            raise OSError(f"HTTP {response.status_code} for {link.filename}")
        response.raw.enforce_content_length = True
        for chunk in response.raw.stream(1 << 20, decode_content=False):
            file.write(chunk)


def fetch(command: Any, options: Any, request: dict[str, Any]) -> dict[str, Any]:
    options.format_control = type(options.format_control)()  # only-binary is about installing
    session = command.get_default_session(options)
    finder = command._build_package_finder(options=options, session=session)
    found = sorted(finder.find_all_candidates(request["name"]), key=lambda candidate: candidate.version)
    sources = [candidate for candidate in found if not candidate.link.is_wheel and not candidate.link.is_vcs]
    wanted = importlib.import_module("pip._vendor.packaging.specifiers").SpecifierSet(request["versions"])
    is_pin = request["is_pin"]
    best = finder.make_candidate_evaluator(request["name"], specifier=wanted).compute_best_candidate(
        [candidate for candidate in sources if is_pin or not candidate.link.is_yanked]
    )
    if best.best_candidate is None:
        return {
            "listed": bool(found),
            "has_wheels": any(c.link.is_wheel and wanted.contains(str(c.version), prereleases=True) for c in found),
            "sources": list(dict.fromkeys(str(c.version) for c in sources if not c.link.is_yanked)),
        }
    link = best.best_candidate.link
    path = os.path.join(request["folder"], os.path.basename(link.filename))
    answer = {"version": str(best.best_candidate.version), "path": path, "yanked": link.is_yanked}
    for cached in request["cached"] if link.hash else ():
        if os.path.basename(cached) == link.filename and has_hash(cached, link):
            return {**answer, "path": cached}
    download(session, link, path)
    return answer if not link.hash or has_hash(path, link) else {"bad_hash": link.filename}


def main() -> None:
    request = json.loads(sys.argv[1])
    if request["pip"]:
        use_pip_at(request["pip"])
    # The settings of `install` are the ones that people write in pip.conf.
    command = importlib.import_module("pip._internal.commands").create_command("install")

    def run(options: Any, _: list[str]) -> int:
        try:
            answer = fetch(command, options, request)
        except Exception as error:
            answer = {"error": str(error) or type(error).__name__}
        print("\n" + json.dumps(answer))
        return 0

    command.run, command.ignore_require_venv = run, True
    sys.exit(command.main(["--disable-pip-version-check", "--no-input", "-vv"]))


if __name__ == "__main__":
    main()

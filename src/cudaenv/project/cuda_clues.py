"""The CUDA releases that packages stand for, whether declared or installed (`recipes/torch.toml`, `packages.toml`)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from cudaenv.model import recipes, releases
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.probe import installed, python
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project.dependencies.listing import Dependency, Listing, plain
from cudaenv.system import files

# cu118, cu12, cuda12x, cuda11.8 and cuda120, as a word of their own
CUDA_TAG = re.compile(r"(?<![a-z0-9])cu(?:da)?(1[1-9])(?:\.?(\d)|x)?(?![0-9])", re.IGNORECASE)
OTHER_TAG = re.compile(r"(?<![a-z0-9])(cpu|rocm|xpu)(?![a-z])", re.IGNORECASE)
LATER = 999  # a minor or patch number beyond any that exists


class Clue(NamedTuple):
    minors: list[Version]  # any of these would do
    reason: str  # as shown to users


def of_torch(listings: list[Listing]) -> Clue | None:
    """Return the CUDA of the torch that the project asks for; None if it leaves that open or asks for no CUDA."""
    for listing in listings:
        if (minors := _torch_minors(listing)) is not None:
            return Clue(minors, f"the torch in {listing.name}") if minors else None
    return None


def of_declared(listings: list[Listing]) -> list[Clue]:
    """Return what the project's other packages say."""
    has_torch = any(listing.named("torch") or listing.named("pytorch") for listing in listings)
    clues: list[Clue] = []
    for listing in listings:
        # Beside torch, TensorFlow is there for TensorBoard.
        packages = [found for found in listing.dependencies if not (has_torch and found.name == "tensorflow")]
        clues += _clues(packages, listing.name)
    return clues


def of_installed(snapshot: Snapshot) -> list[Clue]:
    """Return what the env's wheels and conda packages say."""
    env, packages = snapshot.env, []
    for name, distribution in env.distributions.items() if env else ():
        built_for = ""
        if env and name == "onnxruntime-gpu" and "onnxruntime" in env.packages:  # other indexes have other builds
            info = env.packages["onnxruntime"] / "capi/build_and_package_info.py"
            built_for = f"cuda{dotted(numbers(python.assigned(info, 'cuda_version'))[:1])}"
        if name != "tensorflow":  # its own files tell
            packages.append(plain(name, f"=={distribution.version}", built_for))
    for record in files.listdir(snapshot.prefix.path / "conda-meta"):
        if match := re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.json", record):
            packages.append(plain(match[1], f"=={match[2]}", match[3])._replace(is_conda=True))
    return [*_clues(packages, "the env"), *_lower_limits(snapshot)]


def _lower_limits(snapshot: Snapshot) -> Iterator[Clue]:
    """Yield the oldest CUDA that packages such as JAX's plugin accept, from the wheels that their extras ask for."""
    numbered = recipes.load("packages")["numbered_like_cuda"]
    for name, distribution in snapshot.env.distributions.items() if snapshot.env else ():
        tagged = [] if name.startswith("nvidia-") else _tagged(name)
        for requirement in installed.requirements(distribution.info / "METADATA") if tagged else ():
            is_limit = {clause.operator for clause in requirement.specifier} == {">="}
            if is_limit and re.sub(r"-cu\d+$", "", requirement.name) in numbered:
                yield Clue(
                    [minor for minor in _numbered(requirement.specifier) if minor in tagged] or tagged,
                    f"{name} in the env",
                )


def _torch_minors(listing: Listing) -> list[Version] | None:
    """Return the CUDA releases of the listing's torch builds: none for a CPU build, and None if it does not say."""
    if in_conda := listing.named("pytorch") + listing.named("pytorch-gpu") + listing.named("pytorch-cuda"):
        if listing.named("cpuonly") or any(OTHER_TAG.search(found.origin) for found in in_conda):
            return []
        conda_packages = [found for found in listing.dependencies if found.is_conda]
        if clue := next(_clues(conda_packages, listing.name), None):
            return clue.minors
    for name in recipes.load("torch")["pypi"]:
        entries = [found for found in listing.dependencies + listing.constraints if found.name == name]
        entries = [found for found in entries if not found.is_conda]
        pinned = [found for found in entries if found.exact_version or found.origin]
        answers = [minors for found in pinned or entries if (minors := _wheel_minors(found, listing)) is not None]
        if answers:
            return sorted({minor for minors in answers for minor in minors})
    return _index_minors(listing.indexes)


def _wheel_minors(torch: Dependency, listing: Listing) -> list[Version] | None:
    """Return the CUDA of a torch wheel, from its tag, its own index, the file's indexes, or else as PyPI has it."""
    build = torch.exact_version.partition("+")[2]
    if build:
        return _tagged(build)
    if (minors := _index_minors([torch.origin])) is not None:
        return minors
    table = recipes.load("torch")["pypi"][torch.name]
    allowed = _allowed(torch.specifier, table)
    if not torch.origin and (minors := _index_minors(listing.indexes)) is not None:
        last = recipes.load("torch")["last_on_index"].get(dotted(minors[0])) if minors else None
        if not (torch.name == "torch" and last and allowed and allowed[0][:2] > numbers(last)):
            return minors
    runtime = [found for found in listing.dependencies if found.name.startswith("nvidia-cuda-runtime")]
    if torch.exact_version and len(runtime) == 1 and runtime[0].exact_version:  # a lock knows better than our table
        return [numbers(runtime[0].exact_version)[:2]]
    return _on_pypi(allowed[-1], table) if allowed and allowed[-1][1] != LATER else None


def _index_minors(addresses: Iterable[str]) -> list[Version] | None:
    """Return the CUDA of the first of PyTorch's indexes, such as .../whl/cu118; none if there are only other kinds."""
    ending = r"(/simple|/torch_stable\.html|/torch(vision)?|/[^/]*\.whl([#?].*)?)?/*$"
    names = [re.sub(ending, "", address.strip()).rpartition("/")[2] for address in addresses]
    if name := next((name for name in names if CUDA_TAG.match(name.removeprefix("+"))), ""):
        return _tagged(name)
    return [] if any(OTHER_TAG.match(name.removeprefix("+")) for name in names) else None


def _clues(packages: list[Dependency], place: str) -> Iterator[Clue]:
    """Yield what each package says of CUDA: first those that are numbered like it, then the others."""
    known = recipes.load("packages")
    for name in known["numbered_like_cuda"]:
        for package in packages:
            if re.sub(r"-cu\d+$", "", package.name) == name and (minors := _numbered(package.specifier)):
                yield Clue(minors, f"{package.name} in {place}")
    for package in packages:
        build = package.origin if "/" not in package.origin else ""
        table = None if package.is_conda else known["pypi"].get(package.name)
        minors = _tagged(" ".join(["" if table else package.name, *package.extras, package.exact_version, build]))
        if not minors and table:
            allowed = _allowed(package.specifier, table)
            minors = sorted({minor for release in allowed for minor in _on_pypi(release, table)})
        if minors:
            yield Clue(minors, f"{package.name} in {place}")


def _tagged(text: str) -> list[Version]:
    match = CUDA_TAG.search(text)
    return _minors(tuple(int(part) for part in match.groups() if part)) if match else []


def _minors(version: Version) -> list[Version]:
    """Return the minor release itself, or those of a major."""
    if len(version) > 1:
        return [version[:2]]
    return [minor for minor in releases.known() if minor[:1] == version] or [(*version, 0)]


def _numbered(specifier: SpecifierSet) -> list[Version]:
    """Return the CUDA releases that a specifier allows; none if it allows all, or only those before cudaenv's first."""
    if equal := [numbers(clause.version) for clause in specifier if clause.operator == "=="]:
        return _minors(equal[0]) if equal[0][:1] >= releases.known()[0][:1] else []
    minors = [minor for minor in releases.known() if any(specifier.filter([dotted(minor), dotted((*minor, LATER))]))]
    return minors if specifier else []


def _allowed(specifier: SpecifierSet, table: dict[str, str]) -> list[Version]:
    """Return, oldest first, enough of the releases that a specifier allows to tell where in `table` it starts and ends.

    If it has no upper limit within a major, the last has the minor LATER.
    """
    named = [(*numbers(clause.version), 0, 0)[:3] for clause in specifier]
    if any(clause.operator in ("==", "===") and "*" not in clause.version for clause in specifier):
        return [min(named)] if len(named) == 1 else [found for found in named if dotted(found) in specifier]
    newest_major = max(numbers(release)[0] for release in table)
    samples = {*named, (newest_major, LATER, 0)}
    for major, minor, *_ in [*named, *((*numbers(release), 0) for release in table)]:
        samples |= {(major, near, patch) for near in range(max(minor - 1, 0), minor + 2) for patch in (0, LATER)}
    return sorted(sample for sample in samples if dotted(sample) in specifier)


def _on_pypi(release: Version, table: dict[str, str]) -> list[Version]:
    reached = [first for first in table if numbers(first) <= release]
    return _minors(numbers(table[max(reached, key=numbers)])) if reached else []

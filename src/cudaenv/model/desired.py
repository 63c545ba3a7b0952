"""What a prefix should hold. `cudaenv.toml`, the lock, the remembered request and the prefix's state all store it."""

import re
from collections.abc import Iterable
from typing import TypedDict

from cudaenv.errors import UsageError
from cudaenv.model import recipes
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.system.secrets import redact

NVIDIA, FORGE = "nvidia", "conda-forge"
PROFILES = ("needed", "runtime", "dev", "full")


class Package(TypedDict):
    """A conda package. `channel` is a name, or for `--channel URL` that URL without its credentials."""

    name: str
    version: str
    build: str
    channel: str
    subdir: str
    filename: str
    size: int
    md5: str
    sha256: str


class _Choice(TypedDict, total=False):
    is_provisional: bool  # cudaenv chose this minor and has fetched nothing for it, so the channel may lack it


class Toolkit(_Choice):
    """A toolkit as it was asked for. Resolving it fills in the last three fields."""

    requested: str  # "12.4" or "12.4.0"
    profile: str
    extras: list[str]
    needed: list[str]  # packages added because the env's binaries lack them
    channel: str  # empty for the default
    version: str  # "12.4.1"
    source: str  # where the CUDA packages came from; empty if there are none
    packages: list[Package]


class Build(TypedDict):
    source: str
    system: str  # empty for the source's own
    options: list[str]


class Desired(TypedDict):
    toolkits: dict[str, Toolkit]  # by minor version
    selected: str  # a key of `toolkits`; empty if there are none
    gpu: str  # the machine to prepare for where no GPU is detected
    driver: str
    optimizer: bool  # whether cudaenv looks after bitsandbytes
    release: str  # the bitsandbytes release that the user named
    locked_release: str  # the one that cudaenv installed
    builds: list[Build]


def nothing() -> Desired:
    return Desired(
        toolkits={}, selected="", gpu="", driver="", optimizer=True, release="", locked_release="", builds=[]
    )


def desired_part(record: Desired) -> Desired:
    """Return a copy of a state or a remembered request with only the fields of Desired."""
    return nothing() | {key: value for key, value in record.items() if key in Desired.__required_keys__}  # type: ignore[return-value]


def unresolved(version: Version, profile: str, extras: Iterable[str] = (), channel: str = "") -> Toolkit:
    return Toolkit(
        requested=dotted(version),
        profile=profile,
        extras=list(extras),
        needed=[],
        channel=channel,
        version="",
        source="",
        packages=[],
    )


def minor_of(toolkit: Toolkit) -> str:
    return dotted(numbers(toolkit["requested"])[:2])


def as_named(toolkit: Toolkit) -> Toolkit:
    """Return the toolkit as one whose minor the user or the project has named."""
    if "is_provisional" in toolkit:
        toolkit = toolkit.copy()
        del toolkit["is_provisional"]
    return toolkit


def is_second_cudnn(toolkit: Toolkit) -> bool:
    """Return whether a toolkit holds only a cuDNN, which the others of its major then use too."""
    only_cudnn = [extra.partition("=")[0] for extra in toolkit["extras"]] == ["cudnn"] and not toolkit["needed"]
    return only_cudnn and toolkit["profile"] == "needed"


def satisfies(toolkit: Toolkit, request: Toolkit) -> bool:
    """Return whether a resolved toolkit is what `request` asks for."""
    version = numbers(request["requested"])
    same_version = numbers(toolkit["version"])[: len(version)] == version or toolkit["requested"] == dotted(version)
    same_source = redact(request["channel"]).rstrip("/") in ("", toolkit["channel"], toolkit["source"])
    return (
        same_version
        and (request["profile"], sorted(request["extras"])) == (toolkit["profile"], sorted(toolkit["extras"]))
        and (same_source or not toolkit["source"])
        and set(request["needed"]) <= set(toolkit["needed"])
    )


def is_usable(package: Package) -> bool:
    """Return whether a record's words can be file names, and it has a hash to prove its download."""
    words = (package["name"], package["version"], package["build"], package["subdir"], package["filename"])
    has_hash = re.fullmatch(r"[0-9a-fA-F]+", package["md5"] + package["sha256"]) is not None
    return has_hash and all(re.fullmatch(r"\w[\w.+!=-]*", word) for word in words)


def parse_channel(text: str) -> str:
    word = text.strip()
    if word.lower() in ("", NVIDIA, FORGE):
        return word.lower()
    if re.match(r"https?://.*[\s/#?].*@", word):  # it is not repeated, since nothing says where the password ends
        hint = "percent-encode the special signs in the login, such as %2F for / and %20 for a space"
        raise UsageError("bad-channel", "the channel's URL has a space, /, # or ? before its @", hint)
    if re.match(r"(https?|file)://", word):
        return word.replace(" ", "%20")
    raise UsageError("bad-channel", "the channel is not nvidia, conda-forge or a URL", "give one of those")


def parse_extras(words: Iterable[str], version: Version = ()) -> list[str]:
    """Return one spec per name, the last one given, from "cupti", "libnpp-static", "cuDNN==8.9" or "cudnn,nccl".

    A soname becomes its part once the toolkit's `version` is known.
    """
    found = {}
    for word in (part.strip().lower() for text in words for part in text.split(",")):
        versioned = recipes.load("toolkits")["packages"]["extras"]
        if not word:
            raise UsageError("bad-extra", "a part's name is empty", "name one, such as cupti, static or cudnn=8")
        match = re.fullmatch(
            rf"({'|'.join(versioned)})\s*={{0,2}}\s*([0-9.]+)|(.+?)\s*(?:([=<>~!]+)\s*(.*))?", word, re.S
        )
        assert match
        name, sign, number = (match[1], "=", match[2]) if match[1] else (match[3], match[4], match[5])
        if name not in versioned:
            from cudaenv.model import parts

            name = parts.name_for(name, version)
        if sign and name not in versioned:
            hint = f"leave the version out: a part has its toolkit's. Only {' and '.join(versioned)} take one"
            raise UsageError("bad-extra", f"{word!r} gives a version, and {name} takes none", hint)
        if sign and not (sign in ("=", "==") and re.fullmatch(r"[0-9]+(\.[0-9]+)*", number)):
            raise UsageError("bad-extra", f"{word!r} has no valid version", f"write {name} or {name}=N, as in cudnn=8")
        found[name.partition("=")[0]] = f"{name}={number}" if sign else name
    return sorted(found.values())

"""pip's requirements files, setuptools' files, and pip commands in scripts."""

from __future__ import annotations

import re
from pathlib import Path

from cudaenv.project.dependencies.listing import Listing, plain

COMMENT = re.compile(r"(?m)(^|[ \t])#.*")
OPTION = re.compile(
    r"""(?:^|\s)(-[rcif]|--(?:requirement|constraint|(?:extra-)?index-url|find-links|hash|trusted-host))"""
    r"""[\s=]*("[^"]*"|'[^']*'|\S+)"""
)
INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
DESCRIBING_ARGUMENTS = ("name", "keywords", "description", "packages", "py_modules")  # of setup()
CLAUSE = r"(?:==|>=|<=|~=|!=|<|>)\s*\d+(?:\.\d+)*(?:\.\*|\.post\d+)?(?:\+[\w.]+)?"


def read_requirements(listing: Listing, path: Path) -> None:
    for line in COMMENT.sub("", listing.read(path)).replace("\\\n", " ").splitlines():
        add_line(listing, line, path.parent)


def add_line(listing: Listing, line: str, folder: Path) -> None:
    """Add one line of a requirements file that is in `folder`."""
    for option, quoted in OPTION.findall(line):
        value = quoted.strip("\"'").removeprefix("file:")
        if option in INDEX_OPTIONS:
            listing.indexes.append(value)
        elif option in ("-r", "--requirement"):
            listing.declares_any = True
            read_requirements(listing, folder / value)
        elif option in ("-c", "--constraint"):
            limits = Listing(listing.name, listing.python, indexes=listing.indexes, files=listing.files)
            read_requirements(limits, folder / value)
            listing.constraints += limits.dependencies
    rest = re.sub(r"(^|\s)-[\w-]+", "", OPTION.sub("", line)).strip()
    if whole := listing.parse(rest):
        listing.add(whole)
    elif ";" in rest:
        listing.declares_any = True
    else:  # kohya_ss hands each line to `pip install`, and has several requirements on some
        for word in rest.split():
            listing.add(listing.parse(word))


def read_setup_cfg(listing: Listing, path: Path) -> None:
    import configparser

    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_string(listing.read(path))
    except configparser.Error as error:
        raise ValueError(error.message) from None
    lists = [settings.get("options", "install_requires", fallback="")]
    if settings.has_section("options.extras_require"):
        lists += settings["options.extras_require"].values()
    for line in "\n".join(lists).splitlines():
        add_line(listing, line, path.parent)


def read_setup_py(listing: Listing, path: Path) -> None:
    """Add every string that reads as a requirement, since only running the file would tell which it passes on."""
    import ast

    if "install_requires" in (text := listing.read(path)):
        nodes = list(ast.walk(ast.parse(text)))
        describing = (node for node in nodes if isinstance(node, ast.keyword) and node.arg in DESCRIBING_ARGUMENTS)
        skipped = {inner for node in describing for inner in ast.walk(node)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                listing.add(listing.parse(node.value))


def read_script(listing: Listing, path: Path) -> None:
    search_text(listing, listing.read(path))


def search_text(listing: Listing, text: str) -> None:
    """Add the first pins of torch and bitsandbytes in text of no known format, and its first index for CUDA.

    A launcher has a branch for every kind of GPU, so an index for another kind counts only if it is alone.
    """
    text = COMMENT.sub("", text)
    index = re.search(r"/whl/(nightly/)?cu\d+", text, re.IGNORECASE) or re.search(r"/whl/(cpu|rocm|xpu)", text)
    if index:
        listing.indexes.append(index[0])
    for name in ("torch", "bitsandbytes"):
        pins = re.findall(rf"(?i)(?<![\w/-]){name}\s*(?:\[\w*\]\s*)?({CLAUSE}(?:\s*,\s*{CLAUSE})*)", text)
        if index and "/cu" in index[0].lower():
            pins = [pin for pin in pins if "+cu" in pin.lower()] or [pin for pin in pins if "+" not in pin]
        if pins:
            listing.add(plain(name, pins[0], index[0] if index else ""))

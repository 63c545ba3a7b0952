"""Keeps passwords and tokens out of what cudaenv prints and stores."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

MASK = "***"
SHORTEST = 6  # a shorter value, or a number, is more likely a setting: USE_TOKEN=ON, EOS_TOKEN=128001

# A password may hold "@", "/" or "#", but what follows "host:8080/" is a path.
LOGIN = r"\b([a-zA-Z][\w+.-]*://)([^/\s]*|[^/\s:]+:(?!\d+/|/)\S*)@"
CONDA_TOKEN = r"(https?://[^/\s]+(?:/[^/\s]+)*?)/t/([^/\s]+)"
NAME = r"(?:token|password|passwd|secret|credentials?|(?:api|access|secret|private|auth)[_-]?key)"
ASSIGNED = rf"{NAME}(?::STRING|[:?+])?="  # also as CMake and Make write it
NUMBER = r"""[\d.,;]+[)\]}]*(?![^\s&'"])"""
NAMED_VALUE = rf"""(?i)({ASSIGNED}['"]*|--[\w-]*{NAME}[ ]+['"]*(?!-))(?!{NUMBER})([^\s&'"]{{{SHORTEST},}})"""
# In one word of a command, the value runs to the end, whatever signs it has.
NAMED_WORD = rf"(?is)([\w.-]*{ASSIGNED}|--[\w-]*{NAME} (?!-))(?![\d.,;]+$)(.{{{SHORTEST},}})"
NAME_PARTS = ("token", "passw", "secret", "credential", "key")  # most texts have none, which spares compiling that

_known: set[str] = set()


def without_login(text: str) -> str:
    """Remove the login from each URL. The user name of an ssh URL is no secret, and git needs it."""

    def replace(match: re.Match[str]) -> str:
        return f"{match[1]}{match[2].partition(':')[0]}@" if "ssh" in match[1] else match[1]

    return re.sub(LOGIN, replace, text) if "@" in text else text


def redact(text: str) -> str:
    """Remove logins and conda tokens from each URL, and mask values such as that of `HF_TOKEN=`."""
    text = without_login(text)
    text = re.sub(CONDA_TOKEN, r"\1", text) if "/t/" in text else text
    return re.sub(NAMED_VALUE, rf"\1{MASK}", text) if _has_name(text) else text


def _has_name(text: str) -> bool:
    return any(part in text.lower() for part in NAME_PARTS)


def _named_word(word: str) -> re.Match[str] | None:
    return re.fullmatch(NAMED_WORD, word) if _has_name(word) else None


def redact_words(words: Sequence[str]) -> list[str]:
    """Redact a command's words, where a secret can also follow its option, as in `--token VALUE`."""

    def redacted(before: str, word: str) -> str:
        if (pair := _named_word(f"{before} {word}")) and pair[2] == word:
            return MASK
        return named[1] + MASK if (named := _named_word(word)) else redact(word)

    return list(itertools.starmap(redacted, itertools.pairwise(["", *words])))


def learn(text: str) -> None:
    """Remember the secrets in `text`, so that `hide` also masks them where another program repeats them alone."""
    named = _named_word(text)
    if not named and redact(text) == text:
        return
    from urllib.parse import unquote

    found = [named[2]] if named else []
    for scheme, login in re.findall(LOGIN, text):
        user, _, password = login.partition(":")
        found.append(password if password or "ssh" in scheme else user)  # a token can stand in the user's place
    found += [match[2] for pattern in (CONDA_TOKEN, NAMED_VALUE) for match in re.finditer(pattern, text)]
    _known.update(form for secret in found for form in (secret, unquote(secret)) if len(form) >= SHORTEST)


def hide(text: str) -> str:
    """Prepare `text` for a terminal or a log: redact it, and mask every secret that was learned."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return redact(text)

"""A possible cause for a log that no signature explains, by the patterns in `recipes/wordings.toml`."""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple

from cudaenv.doctor import signatures
from cudaenv.doctor.ending import EXCEPTION, Ending
from cudaenv.doctor.logscan import BORDERS, LONGEST_LINE
from cudaenv.model import recipes

MOST_LINES = 300
LAST_WORDS = 6  # lines, in which a program without tracebacks says why it stopped
LONG_WORD = re.compile(r"([\w-]{80})[\w-]+")
NEGATION = re.compile(r"(?i)\b(not|no|errors?(?!: 0)|fail\w*|unable|cannot|abort\w*|killed|(code|status)\W+[1-9]\d*)\b")
FATAL = re.compile(rb"\bAborted\b|core dumped|Segmentation fault|terminate called|\[E\] |\bFATAL\b|(?m:^Failed to )")
# A traceback's frames, and statements that it or a report quotes.
CODE = re.compile(r'File "|(raise|if|elif|assert|return|def|import|from|print|with)\b|[\w.]+ = |#')


class Guess(NamedTuple):
    fault: str
    line: str


def guess(tail: bytes, last: Ending | None) -> Guess | None:
    """Try the last error and what follows it. Try earlier lines only if that error could come from them."""
    log = tail.decode(errors="replace")
    texts = (line[:LONGEST_LINE].strip(BORDERS + " \t") for line in log.splitlines())
    lines = [LONG_WORD.sub(r"\1", text) for text in texts if text and not CODE.match(text)][-MOST_LINES:]
    data = recipes.load("wordings")
    has_other_cause = _compiled(data["other_cause"]).search
    first = partial(_first, is_gpu_log=bool(_compiled(data["gpu_log"]).search(log)))
    if last is None:
        success = _compiled(data["success"])
        ends = [number for number, line in enumerate(lines) if success.search(line) and not NEGATION.search(line)]
        lines = lines[ends[-1] + 1 :] if ends else lines
        return None if any(map(has_other_cause, lines[-LAST_WORDS:])) else first(lines)
    if has_other_cause(last.line):
        return None
    places = [number for number, line in enumerate(lines) if line[:80] == last.line[:80]]
    after = lines[places[-1] + 1 :] if places else []
    return first([last.line]) or first(after) or (first(lines) if last.may_be_cudas else None)


def ends_well(tail: bytes) -> bool:
    """Return whether the log's last line reports success or progress, and not that of a script whose step failed."""
    data = recipes.load("wordings")
    before, line = (text[:LONGEST_LINE] for text in ["", "", *tail.decode(errors="replace").strip().splitlines()][-2:])
    is_good = _compiled(f"{data['success']}|{data['progress']}").search(line.strip())
    return bool(is_good) and not NEGATION.search(line) and " failed" not in before and not FATAL.search(tail)


def _compiled(pattern: str) -> re.Pattern[str]:
    words = recipes.load("wordings")["words"]
    return re.compile(re.sub(r"\{([a-z_]+)\}", lambda word: str(words[word[1]]), pattern), re.IGNORECASE)


def _first(lines: list[str], is_gpu_log: bool) -> Guess | None:
    never = _compiled(recipes.load("wordings")["never"])
    lines = [line for line in lines if not never.search(line) or EXCEPTION.match(line.encode())]
    for wording in recipes.load("wordings")["wording"] if lines else ():
        patterns = [*wording.get("patterns", ()), *(wording.get("in_gpu_logs", ()) if is_gpu_log else ())]
        for line in filter(_compiled("|".join(patterns)).search, lines) if patterns else ():
            if not _compiled(wording.get("unless", "$^")).search(line) and not signatures.is_noise(line):
                return Guess(wording["fault"], line)
    return None

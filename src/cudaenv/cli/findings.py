"""Showing findings: on a terminal, and as Markdown for a bug report."""

from __future__ import annotations

import getpass
import os
import re
from contextlib import suppress

from cudaenv.cli.output import Output
from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.system.secrets import hide

STYLES = {ERROR: "bold red", WARNING: "bold yellow", HARMLESS: "green"}
SECRET = re.compile(
    r"(?i)\b(hf_\w{20,}|gh[pousr]_\w{20,}|sk-[\w-]{20,})|(?<=token=)\S+|(?<=password=)\S+|(?<=secret=)\S+"
)


def show(output: Output, facts: dict[str, str], findings: list[Finding], closing: str) -> None:
    from rich.text import Text

    console = output.console()

    def hanging(label: str, text: str, indent: int, style: str = "") -> None:
        printable = "".join(character if character.isprintable() else " " for character in hide(text))
        for number, line in enumerate(Text(printable).wrap(console, max(console.width - indent, 20))):
            line.rstrip()
            console.print(
                Text.assemble((label.ljust(indent), style) if number == 0 else " " * indent, line), soft_wrap=True
            )

    for name, value in facts.items():
        hanging(name, value, max(map(len, facts)) + 2, "bold")
    for finding in findings:
        console.print()
        hanging(finding.severity, f"[{finding.id}] {finding.message}", 10, STYLES[finding.severity])
        for line in finding.evidence:
            hanging("        >", line, 10, "dim")
        if finding.fix:  # unwrapped, so that it can be pasted
            console.print(Text.assemble(("      fix ", "cyan"), finding.fix), soft_wrap=True)
    console.print()
    hanging("", closing, 0)


def markdown(facts: dict[str, str], findings: list[Finding]) -> str:
    lines = ["| | |", "|---|---|", *(f"| {name} | {value.replace('|', '/')} |" for name, value in facts.items())]
    for finding in findings:
        lines += ["", f"**{finding.severity}** `{finding.id}`: {finding.message}"]
        lines += [f"- `{line}`" for line in finding.evidence]
        if finding.fix:
            lines.append(f"- fix: {finding.fix}")
    text = SECRET.sub("<secret>", hide("\n".join(lines)))
    for home in {os.path.expanduser("~"), os.path.realpath(os.path.expanduser("~"))} - {"/"}:
        text = re.sub(rf"{re.escape(home)}\b", "~", text)
    with suppress(KeyError, OSError):  # a user without a name
        text = re.sub(rf"(?<![A-Za-z]){re.escape(getpass.getuser())}(?![A-Za-z])", "<user>", text)
    return re.sub(r"(/home/|/Users/)[^/\s]+", r"\1<user>", text)

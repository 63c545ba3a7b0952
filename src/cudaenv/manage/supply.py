"""Supplying named libraries, for `doctor --fix` and `add --profile needed --with SONAME`."""

from __future__ import annotations

from collections.abc import Sequence

from cudaenv.conda.client import Client
from cudaenv.journal.journal import Journal
from cudaenv.manage import add
from cudaenv.manage.install import Nvcc, Outcome, reconcile
from cudaenv.model import libraries
from cudaenv.model.desired import Toolkit, minor_of
from cudaenv.model.versions import numbers
from cudaenv.planning import missing_libraries, requests, selection
from cudaenv.probe.snapshot import Snapshot


def supply(
    journal: Journal,
    snapshot: Snapshot,
    client: Client,
    channel: str,
    wanted: set[tuple[str, int]],
    with_optimizer: bool = False,
    parts: Sequence[str] = (),
) -> list[Outcome]:
    """Supply each soname for its CUDA major, 0 being any: by links, by the selected toolkit, or by one beside it."""
    majors = {major for _, major in wanted} - {0}
    torch_cuda = snapshot.env.cuda if snapshot.env else ()
    main = (numbers(snapshot.state["selected"]) or torch_cuda or [max(majors, default=0)])[0]

    def sonames(*of: int) -> list[str]:
        return sorted({soname for soname, major in wanted if major in of})

    def add_beside(specs: set[str], major: int, selected: str) -> None:
        current = snapshot.renewed()
        toolkit = requests.beside_selected(
            current, client, channel, add.project_defaults(current), specs, major, selected
        )
        minor = minor_of(toolkit)
        desired = add.with_toolkit(current, toolkit, {}) | {"selected": current.state["selected"]}
        project = selection.project_update(current, [minor])
        outcomes.append(reconcile(journal, current, client, desired, [minor], project, nvcc=Nvcc.IGNORE))

    first = add.add_least(journal, snapshot, client, channel, sonames(0, main), with_optimizer, major=main, parts=parts)
    outcomes, selected = [first], first["cuda"]
    # A toolkit holds one cuDNN, so the env's second goes into one of another minor.
    held = snapshot.state["toolkits"].get(selected)
    packages = first["packages"] or (held["packages"] if held else [])
    taken = {f"cudnn={numbers(package['version'])[0]}" for package in packages if package["name"] == "cudnn"}
    of_cudnn = [soname for soname in sonames(0, main) if soname.startswith("libcudnn")]
    specs = missing_libraries.packages(snapshot.prefix, snapshot.env, of_cudnn, numbers(selected)[0])
    if taken and (second := set(filter(missing_libraries.is_cudnn, specs)) - taken):
        add_beside(second, numbers(selected)[0], selected)
    for major in sorted(majors - {main}):
        if specs := missing_libraries.packages(snapshot.prefix, snapshot.env, sonames(major), major):
            add_beside(specs, major, selected)
    return outcomes


def names_only_files(given: Toolkit) -> bool:
    """Return whether `add`'s options ask for these very files, and for no toolkit in particular."""
    names_files = bool(given["extras"]) and all(name in libraries.known() for name in given["extras"])
    return names_files and given["profile"] == "needed" and not given["requested"]


def add_files(journal: Journal, snapshot: Snapshot, client: Client, given: Toolkit) -> Outcome:
    """Return one outcome for all toolkits that it took."""
    majors = frozenset.intersection(*(libraries.known()[soname].majors for soname in given["extras"]))
    by_soname = {soname: majors or libraries.known()[soname].majors for soname in given["extras"]}
    wanted = {(soname, max(fitting) if len(fitting) == 1 else 0) for soname, fitting in by_soname.items()}
    *earlier, last = supply(journal, snapshot, client, given["channel"], wanted)
    for outcome in reversed(earlier):
        last["changed"] |= outcome["changed"]
        last["download_bytes"] += outcome["download_bytes"]
        last["actions"][:0], last["removals"][:0] = outcome["actions"], outcome["removals"]
    return last

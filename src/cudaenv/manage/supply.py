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
    project = add.project_defaults(snapshot)
    selected = numbers(snapshot.state["selected"] or (project.desired["selected"] if project else ""))
    main = (selected or torch_cuda or [max(majors, default=0)])[0]

    def sonames(*of: int) -> list[str]:
        return sorted({soname for soname, major in wanted if major in of})

    first = add.add_least(journal, snapshot, client, channel, sonames(0, main), with_optimizer, major=main, parts=parts)
    outcomes = [first, *_second_cudnn(journal, snapshot, client, channel, first, sonames(0, main))]
    for major in sorted(majors - {main}):
        if specs := missing_libraries.packages(snapshot.prefix, snapshot.env, sonames(major), major):
            snapshot = snapshot.renewed()
            toolkit = requests.for_other_major(snapshot, client, channel, project, specs, major)
            outcomes.append(_add_beside(journal, snapshot, client, toolkit))
    return outcomes


def _second_cudnn(
    journal: Journal, snapshot: Snapshot, client: Client, channel: str, done: Outcome, sonames: Sequence[str]
) -> list[Outcome]:
    """Supply a cuDNN among `sonames` that the toolkit of `done` cannot hold beside its own."""
    selected, held = numbers(done["cuda"]), snapshot.state["toolkits"].get(done["cuda"])
    packages = done["packages"] or (held["packages"] if held else [])
    taken = {f"cudnn={numbers(package['version'])[0]}" for package in packages if package["name"] == "cudnn"}
    known = libraries.known()
    of_cudnn = [name for name in sonames if name.startswith("libcudnn") and selected[0] in known[name].majors]
    specs = missing_libraries.packages(snapshot.prefix, snapshot.env, of_cudnn, selected[0]) if taken else set()
    if not (second := set(filter(missing_libraries.is_cudnn, specs)) - taken):
        return []
    snapshot = snapshot.renewed()
    toolkit = requests.for_second_cudnn(
        snapshot, client, channel or (held["channel"] if held else ""), max(second), selected
    )
    return [_add_beside(journal, snapshot, client, toolkit)]


def _add_beside(journal: Journal, snapshot: Snapshot, client: Client, toolkit: Toolkit) -> Outcome:
    """Install a toolkit, and leave the selection as it is."""
    minor = minor_of(toolkit)
    desired = add.with_toolkit(snapshot, toolkit, {}) | {"selected": snapshot.state["selected"]}
    project = selection.project_update_for_repair(snapshot, minor)
    return reconcile(journal, snapshot, client, desired, [minor], project, nvcc=Nvcc.IGNORE)


def with_second_cudnn(journal: Journal, snapshot: Snapshot, client: Client, channel: str, done: Outcome) -> Outcome:
    """Complete an `add --profile needed` in an env that needs two cuDNN majors."""
    if not (snapshot.env and done["profile"] == "needed" and any(one["name"] == "cudnn" for one in done["packages"])):
        return done
    sonames = missing_libraries.required_by_env(snapshot.env, numbers(done["cuda"])[0])
    return merged(done, _second_cudnn(journal, snapshot, client, channel, done, sonames))


def names_only_files(given: Toolkit) -> bool:
    """Return whether `add`'s options ask for these very files, and for no toolkit in particular."""
    names_files = bool(given["extras"]) and all(name in libraries.known() for name in given["extras"])
    return names_files and given["profile"] == "needed" and not given["requested"]


def add_files(journal: Journal, snapshot: Snapshot, client: Client, given: Toolkit) -> Outcome:
    """Return one outcome for all toolkits that it took."""
    majors = frozenset.intersection(*(libraries.known()[soname].majors for soname in given["extras"]))
    by_soname = {soname: majors or libraries.known()[soname].majors for soname in given["extras"]}
    wanted = {(soname, max(fitting) if len(fitting) == 1 else 0) for soname, fitting in by_soname.items()}
    first, *later = supply(journal, snapshot, client, given["channel"], wanted)
    return merged(first, later)


def merged(first: Outcome, later: list[Outcome]) -> Outcome:
    for outcome in later:
        if not first["packages"] and outcome["packages"]:  # the toolkit to name is the one that was installed
            first |= {key: outcome[key] for key in ("version", "profile", "source")}  # type: ignore[typeddict-item]
        first["changed"] |= outcome["changed"]
        first["download_bytes"] += outcome["download_bytes"]
        first["packages"] += outcome["packages"]
        first["actions"] += outcome["actions"]
        first["removals"] += outcome["removals"]
    return first

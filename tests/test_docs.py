"""The manual against the product."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cudaenv.cli import parser
from cudaenv.model import recipes
from cudaenv.project import manifest
from tests.support.packages import put

ROOT = Path(__file__).parents[1]
COMMANDS = (ROOT / "docs/commands.md").read_text()
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", COMMANDS))


def options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


@pytest.mark.parametrize("verb", parser.VERBS)
def test_the_command_page_has_every_option_and_no_other(plain, verb):
    real = options(plain(verb, "--help").stdout) - {"--help"}
    assert real <= options(SECTIONS[verb] + SECTIONS["Shared options"])
    assert options(SECTIONS[verb]) <= real


def test_every_fault_is_documented():
    page = (ROOT / "docs/doctor.md").read_text()
    assert [fault["id"] for fault in recipes.load("faults")["fault"] if f"`{fault['id']}`" not in page] == []


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings
            ]


def test_the_example_project_file_is_valid(tmp_path):
    [text] = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/reproducing.md").read_text())
    read = manifest.read(put(tmp_path / "cudaenv.toml", text)).desired
    assert (read["selected"], read["toolkits"]["12.4"]["extras"], read["release"]) == ("11.8", [], "0.43.1")


def test_the_readmes_commands_work_in_a_fresh_clone(user):
    for name in subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines():
        (user.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, user.folder / name, follow_symlinks=False)
    readme = (ROOT / "README.md").read_text()
    main_job, tests = re.findall(r"(?s)```sh\n(.*?)```", readme)[:2]
    assert tests.split()[0] in (ROOT / ".ci/run").read_text()
    user.env["PIP_CACHE_DIR"] = str(Path.home() / ".cache/pip")
    assert "Installed CUDA 11.8.0" in user.run("sh", "-ec", main_job).stdout
    transcript = re.findall(r"(?m)^\$ (.*)", re.findall(r"(?s)```console\n(.*?)```", readme)[0])
    assert transcript
    user.run("sh", "-ec", "\n".join(transcript), env={"PATH": f"{user.env['HOME']}/.cudaenv/bin:{user.env['PATH']}"})

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tileflow.cli import app
from tileflow.models.expansion import SPELT_OUT
from tileflow.models.operators import OPERATORS
from tileflow.results.profiles import SCHEMA
from tileflow.targets import FIELDS

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


@pytest.mark.parametrize(
    "page", sorted(name for name, text in PAGES.items() if re.search("```(python|sh)", text))
)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    """A block of output is a part of what the example before it prints."""
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for kind, example in re.findall(r"```(\w+)\n(.*?)```", PAGES[page], re.DOTALL):
        if kind == "python":
            if "import torch" in example:
                pytest.importorskip("torch")
            exec(example, names)
            printed = capsys.readouterr().out
        elif kind == "sh":
            printed = ""
            for command in re.findall(r"^tileflow (.*)", example, re.MULTILINE):
                run = CliRunner().invoke(app, shlex.split(command, comments=True))
                assert run.exit_code == 0, run.output
                printed += run.stdout
        elif kind == "output":
            assert example in printed
    assert names or any(tmp_path.iterdir()) or printed


def anchors(page):
    """The anchors that GitHub gives to a page's headings. A repeated one gets a number."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{name}-{repeat}" if repeat else name
        for name in names
        for repeat in range(names.count(name))
    }


def test_links_lead_somewhere():
    broken = []
    for page, text in PAGES.items():
        folder = ROOT if page == "README.md" else ROOT / "docs"
        for link in re.findall(r"\]\((?!http)([^)]+)", text):
            path, _, anchor = link.partition("#")
            target = folder / (path or page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_every_variable_and_field_is_documented():
    assert [name for name in SCHEMA if f"`{name}`" not in PAGES["results.md"]] == []
    assert [name for name in FIELDS if f"`{name}`" not in PAGES["workloads.md"]] == ["name"]


def test_the_listed_operators_are_those_that_are_imported():
    table = PAGES["models.md"].split("| Operators that tiles run |")[1].split("\n\n")[0]
    listed = [name for row in table.splitlines()[2:] for name in row.split("|")[2].split(",")]
    assert sorted(map(str.strip, listed)) == sorted([*OPERATORS, *SPELT_OUT])

"""The README and the guides: their commands run and print what they show, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from cityflow_dq import load_contract
from cityflow_dq.cli.app import app
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.docs.pages import blocks, read, written

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
COMMANDS = get_command(app).commands


def squeezed(text):
    return " ".join(text.split())


def steps(page):
    """Each command of the console blocks, and a pattern for each line that it must print."""
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block.replace("\n> ", " "), flags=re.MULTILINE)[1:]:
            command, *lines = step.splitlines()
            yield command, [".*".join(map(re.escape, squeezed(line).split("..."))) for line in lines]


def follow(page, folder):
    """In a real shell, and on a wide screen so that no line is folded."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {"cwd": written(page, folder), "env": os.environ | {"PATH": path, "COLUMNS": "200"}}
    for command, patterns in steps(page):
        if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
            settings["env"][exported[1]] = exported[2]
        done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, **settings)
        assert done.returncode == 0, done.stderr
        lines = iter(map(squeezed, done.stdout.splitlines()))
        for pattern in patterns:
            assert any(re.fullmatch(pattern, line) for line in lines), f"{command}\n{done.stdout}"
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], check=True, **settings)


@pytest.mark.slow
def test_the_pages_that_follow_the_demo(tmp_path):
    """The runbook comes last, since it changes the demo's home."""
    follow("```console\n$ cityflow-dq demo\n```", tmp_path)
    for name in ("README.md", "docs/storage.md", "docs/runbook.md"):
        follow(read(name), tmp_path)


def test_adding_a_kind_of_check(tmp_path):
    page = read("docs/architecture.md")
    assert blocks(page, "python")
    follow(page, tmp_path)


@pytest.mark.parametrize("name", ["alerts", "baselines", "reading-files", "sources"])
def test_the_pieces_of_contracts_load(name, tmp_path):
    for block in blocks(read(f"docs/{name}.md"), "yaml") or [None]:
        (path := tmp_path / "piece.yaml").write_text(
            "extends: yellow\n" + block.replace("extends: yellow", "")
        )
        assert load_contract(path).raw == "raw_trips"


@pytest.mark.parametrize("name", PAGES)
def test_commands_that_need_a_network_or_a_person_are_at_least_real(name):
    for line in "".join(blocks(read(name), "sh")).splitlines():
        program, *words = shlex.split(line, comments=True) or [""]
        if program == "make":
            assert f"\n{words[0]}:" in read("Makefile")
        elif program.endswith("cityflow-dq"):
            assert not COMMANDS[words[0]].make_context(words[0], words[1:]).args


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for target in re.findall(r"\]\((?!https:)([^)\s]+)\)", read(name)):
        file, _, anchor = target.partition("#")
        path = (ROOT / name).parent / file if file else ROOT / name
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", read(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target
            )


def test_the_readme_lists_every_page():
    assert [name for name in PAGES[1:] if f"]({name})" not in read("README.md")] == []


def test_the_command_lines_page_is_whole():
    page = read("docs/cli.md")
    options = [
        each for command in COMMANDS.values() for each in command.params if each.opts[0].startswith("-")
    ]
    names = {
        *COMMANDS,
        *(each.opts[0] for each in options),
        *(each.envvar for each in options if each.envvar),
    }
    assert [name for name in names if f"`{name}" not in page] == []

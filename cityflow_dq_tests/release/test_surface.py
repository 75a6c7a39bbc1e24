"""The names that the manual shows. A release may add to surface.json, and may never take from it.

Write the additions with CITYFLOW_TEST_EXTEND_SURFACE=1. Dagster's names are pinned in
orchestration/test_definitions.py.
"""

import dataclasses
import inspect
import json
import os
import re
from pathlib import Path

import pytest
from typer.main import get_command

import cityflow_dq
from cityflow_dq import checks, contract, load_contract
from cityflow_dq.cli.app import app
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.trips import Project, cli, trip, trips

SNAPSHOT = Path(__file__).with_name("surface.json")
DAY, BLOCKED = "2024-01-01", "2024-01-02"
KEYED_BY_DATA = {"observations", "sample", "parts", "fails_with", "skipped"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("surface"))
    flex = [trip(DAY, n, payment_type=0, passenger_count=None) for n in range(20)]
    project.file = project.write([*trips(DAY, 40), *flex, *trips(BLOCKED, 1, 2)])
    project.run()
    return project


def commands(group=None, prefix=""):
    for word, command in (group or get_command(app)).commands.items():
        yield (name := prefix + word)
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        for each in command.params:
            is_option = each.opts[0].startswith("-")
            yield f"{name} {each.opts[0] if is_option else each.metavar} {each.envvar or ''}".strip()


def python_names():
    for module in (cityflow_dq, checks, contract):
        for name in module.__all__:
            yield (path := f"{module.__name__}.{name}")
            if inspect.isfunction(value := getattr(module, name)):
                parameters = enumerate(inspect.signature(value).parameters.values())
                yield from (
                    f"{path}({'*' if p.kind == p.KEYWORD_ONLY else n}: {p.name})" for n, p in parameters
                )
            elif dataclasses.is_dataclass(value):
                yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
            else:
                shared = () if value is checks.Check or module is not checks else checks.Check.model_fields
                fields = getattr(value, "model_fields", ())
                yield from (f"{path}.{field}" for field in fields if field not in shared)


def key_paths(document, path):
    if isinstance(document, list):
        for item in document:
            yield from key_paths(item, path)
    elif isinstance(document, dict):
        for key, value in document.items():
            yield f"{path}.{key}"
            yield from () if key in KEYED_BY_DATA else key_paths(value, f"{path}.{key}")


def json_keys(project):
    for arguments in (
        ["check", project.file],
        ["run", DAY, "--force"],
        ["status"],
        ["explain", DAY],
        ["backtest", "yellow"],
        ["report"],
        ["lint"],
        ["sql", "not SQL"],
        ["review", "export", "--out", project.root / "rows.csv"],
        ["ack", "min_pass_rate", "--reason", "A test."],
        ["convert", "yellow", "--to", "odcs"],
        ["rollback", DAY, "--reason", "A test."],
        ["release", DAY, "--reason", "A test."],
        ["erase", "PULocationID", "1", "--reason", "A test.", "--dry-run"],
    ):
        yield from key_paths(project.json(*arguments), arguments[0])
    yield from key_paths(json.loads(cli("init", project.file, "--json").stdout), "init")


def view_columns(project):
    for (view,) in project.sql("SHOW TABLES"):
        yield from (f"{view}.{name} {of}" for name, of, *_ in project.sql(f"DESCRIBE {view}"))


def shipped_names():
    for name in ("yellow", "green", "yellow_flex"):
        loaded = load_contract(name)
        yield from (f"{name} {at.asset}.{check}" for check, at in loaded.placements.items())
        yield from (f"{name} column {column}" for column in loaded.columns)


def shown_in_the_manual(names):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    words = set(re.findall(r"\w+", " ".join(page.read_text(encoding="utf-8") for page in pages)))
    return {name for name in names if re.findall(r"[a-zA-Z_]\w*", name.split(" ")[0])[-1] in words}


@pytest.mark.slow
def test_the_surface_is_as_released(built):
    found = {
        "commands": set(commands()),
        "python": set(python_names()),
        "json": set(json_keys(built)),
        "views": set(view_columns(built)),
        "shipped contracts": set(shipped_names()),
    }
    shown = found | {part: shown_in_the_manual(found[part]) for part in ("python", "json", "views")}
    released = json.loads(SNAPSHOT.read_text())
    assert [name for part, names in released.items() for name in names if name not in found[part]] == []
    if os.environ.get("CITYFLOW_TEST_EXTEND_SURFACE"):
        released = {part: sorted(names.union(released[part])) for part, names in shown.items()}
        SNAPSHOT.write_text(json.dumps(released, indent=0) + "\n")
    assert [name for part, names in shown.items() for name in names if name not in released[part]] == []


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["run", DAY], 0),
        (["run", BLOCKED], 1),
        (["run", "2024-02-01"], 2),
        (["run", "yesterday"], 2),
        (["status"], 0),
        (["check", "no such file.csv"], 2),
        (["check", SNAPSHOT], 1),
        (["lint", SNAPSHOT], 2),
        (["publish"], 2),
    ],
)
def test_exit_statuses(built, arguments, status):
    assert built.cli(*arguments).exit_code == status

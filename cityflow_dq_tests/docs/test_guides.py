"""The commands of the README and the walk-throughs run, and print what the pages show."""

import pickle
import shlex
import shutil

import pytest
import yaml
from typer.main import get_command

from cityflow_dq import load_contract
from cityflow_dq.cli.app import app
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.docs.pages import blocks, files, follow, read

ORDERS = ROOT / "examples/orders"


@pytest.mark.slow
def test_the_pages_that_follow_the_demo(tmp_path):
    """They share one home, in the order in which a newcomer would read them."""
    follow("```console\n$ cityflow-dq demo\n```", tmp_path)
    for name in ("README.md", "docs/storage.md", "docs/runbook.md"):
        follow(read(name), tmp_path)


@pytest.mark.slow
def test_your_own_table(tmp_path):
    shutil.copytree(ORDERS / "drops", tmp_path / "drops")
    follow(read("docs/your-table.md"), tmp_path)


@pytest.mark.slow
def test_between_two_assets_of_your_dagster_project(tmp_path, monkeypatch):
    (instance := tmp_path / "instance").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(instance))
    shutil.copytree(ORDERS / "drops", tmp_path / "drops")
    shutil.copy(ORDERS / "orders.yaml", tmp_path)
    follow(read("docs/your-dagster-project.md"), tmp_path)
    mart = {path.name: pickle.loads(path.read_bytes()) for path in (instance / "storage/mart").iterdir()}
    assert mart == {"2025-03-01": 42.5 + 18 + 120}


@pytest.mark.slow
def test_the_component_in_your_dagster_project():
    from dagster.components.testing import create_defs_folder_sandbox

    from cityflow_dq import CityFlowComponent

    document = yaml.safe_load(files(read("docs/your-dagster-project.md"))["defs.yaml"])
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(CityFlowComponent, defs_yaml_contents=document)
        shutil.copytree(ORDERS / "drops", folder / "drops")
        shutil.copy(ORDERS / "orders.yaml", folder)
        with sandbox.load_component_and_build_defs(defs_path=folder) as (_, defs):
            assets = {key.to_user_string() for key in defs.resolve_all_asset_keys()}
            assert assets == {"raw_orders", "clean_orders", "quarantine_orders", "daily_sales"}
            assert "orders_file_sensor" in {sensor.name for sensor in defs.sensors}


@pytest.mark.slow
def test_adding_a_kind_of_check(tmp_path):
    """In a process of its own, since a kind stays registered."""
    page = read("docs/architecture.md")
    assert blocks(page, "python")
    follow(page, tmp_path)


@pytest.mark.parametrize("name", ["alerts", "baselines", "reading-files", "sources"])
def test_the_pieces_of_contracts_load(name, tmp_path):
    pieces = blocks(read(f"docs/{name}.md"), "yaml")
    assert pieces
    for piece in pieces:
        (path := tmp_path / "piece.yaml").write_text(
            "extends: yellow\n" + piece.replace("extends: yellow", "")
        )
        assert load_contract(path).raw == "raw_trips"


def test_the_commands_that_need_a_network_or_a_person_are_accepted():
    pages = "".join(read(path) for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    lines = [shlex.split(line, comments=True) for line in "".join(blocks(pages, "sh")).splitlines()]
    commands = [words[1:] for words in lines if words and words[0].endswith("cityflow-dq")]
    assert commands
    root = get_command(app)
    for words in commands:
        command = root
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert not command.make_context(command.name, words).args

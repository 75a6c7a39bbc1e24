"""Imports run one way, only one corner knows Dagster, and the engine knows no taxis."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

import cityflow_dq

PACKAGE = Path(cityflow_dq.__file__).parent
LAYERS = [
    "defaults", "wording", "quotes", "days", "partitions", "fingerprint", "results", "errors",
    "secrets", "places", "sql", "sql_guard",
    "checks", "contract", "privacy", "source", "engine", "store",
    "monitor", "pipeline", "actions", "delivery", "report",
    "authoring", "api", "demo", "orchestration", "definitions", "cli", "__main__", "__init__",
]  # fmt: skip
MODULES = {
    path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in sorted(PACKAGE.rglob("*.py"))
}


@cache
def imports(path):
    return [
        [*node.module.split("."), alias.name] if isinstance(node, ast.ImportFrom) else alias.name.split(".")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]


def test_imports_run_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name[1]}"
        for path, layer in MODULES.items()
        for name in imports(path)
        if name[0] == "cityflow_dq" and LAYERS.index(name[1]) > LAYERS.index(layer)
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("library", "layers"), [("dagster", {"orchestration", "definitions"}), ("typer", {"cli"})]
)
def test_a_framework_stays_in_its_corner(library, layers):
    users = {
        layer for path, layer in MODULES.items() if any(name[0].startswith(library) for name in imports(path))
    }
    assert set() < users <= layers


def test_dagsters_private_modules_are_imported_in_one_place():
    users = [
        path.name for path in MODULES for name in imports(path) if ".".join(name).startswith("dagster._")
    ]
    assert set(users) == {"dagster_private.py"}
    assert len(users) <= 6


def test_only_the_demo_and_the_shipped_contracts_know_taxis():
    words = re.compile(r"taxi|borough|\bfares?\b|_trips|pickup|\bTLC\b", re.IGNORECASE)
    knowing = [
        str(path.relative_to(PACKAGE)) for path in MODULES if words.search(path.read_text(encoding="utf-8"))
    ]
    assert [name for name in knowing if "demo" not in name] == []

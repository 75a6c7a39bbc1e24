"""`sql` keeps decimals exact and pivots, and no command lets SQL write."""

import json

import pytest

from cityflow_dq_tests.test_sql_guard import BREAKING_OUT, LOGGING
from cityflow_dq_tests.trips import Project, cli

CONTRACT = """columns: {id: integer, amount: 'decimal(20,2)'}
rows: rows
summaries: {books: {measures: {total: {function: sum, column: amount}}}}
"""


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("books"))
    project.zones.unlink()
    project.contract.write_text(CONTRACT)
    project.write([{"id": 1, "amount": "123456789012345678.91"}, {"id": 2, "amount": "0.10"}], "books.csv")
    project.run()
    return project


def sql(books, *arguments):
    return cli("sql", *arguments, "--home", books.home)


def test_a_decimal_is_exact_in_every_form(books):
    total = "123456789012345679.01"
    assert json.loads(sql(books, "SELECT total FROM books", "--json").stdout) == [{"total": total}]
    assert total in sql(books, "FROM books", "--csv").stdout
    assert total in sql(books, "FROM books").stdout
    assert json.loads(books.status()["None"].model_dump_json())["totals"] == {"total": total}


def test_a_plain_pivot_works(books):
    answer = sql(books, "PIVOT (SELECT id FROM clean_rows) ON id USING count(*)", "--json")
    assert json.loads(answer.stdout) == [{"1": 1, "2": 1}]


@pytest.mark.parametrize(
    "command", ["sql", "lint", "check", "backtest", pytest.param("run", marks=pytest.mark.slow)]
)
def test_no_command_lets_sql_write(books, tmp_path, monkeypatch, command):
    (contract := tmp_path / "contract.yaml").write_text(f'{CONTRACT}derived: {{x: "{BREAKING_OUT}"}}')
    monkeypatch.chdir(tmp_path)
    arguments = {
        "sql": [LOGGING],
        "check": [books.source / "books.csv", "--contract", contract],
        "backtest": [contract],
    }
    refused = cli(command, *arguments.get(command, ["--contract", contract]), "--home", books.home)
    assert (refused.exit_code, "only read" in " ".join(refused.output.split())) == (2, True)
    assert list(tmp_path.iterdir()) == [contract]

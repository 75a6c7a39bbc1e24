"""Neither `sql` nor a contract's SQL can write."""

import pandas as pd
import pytest

from cityflow_dq import Contract, ContractError, check
from cityflow_dq.authoring.lint import lint
from cityflow_dq.errors import UsageError
from cityflow_dq.sql import literal
from cityflow_dq.sql_guard import bracket, require_read_only

LOGGING = "FROM enable_logging(storage = 'file', storage_path = 'log.csv')"
COPYING = "WITH x AS (COPY (SELECT 42) TO 'v.csv') FROM x"
BREAKING_OUT = "1) AS x FROM (SELECT 1); COPY (SELECT 42) TO 'v.csv'; SELECT (1"
WRITERS = [
    LOGGING,
    COPYING,
    "WITH x AS (DELETE FROM t RETURNING *) FROM x",
    'FROM system.main."Enable_Profiling" /* spaced */ ()',
    "SELECT (SELECT 1 FROM t, LATERAL checkpoint())",
    f"FROM query({literal(f'FROM query({literal(LOGGING)})')})",
    "FROM query('FROM enable_' || 'logging()')",
    "FROM json_execute_serialized_sql('{}')",
    "SELECT ('é').write_log()",
    f"DESCRIBE {LOGGING}",
]


@pytest.mark.parametrize("query", [*WRITERS, *(f"PIVOT ({query}) ON a" for query in WRITERS)])
def test_a_query_with_side_effects_is_refused(query):
    with pytest.raises(UsageError, match="read-only"):
        require_read_only(query)
    with pytest.raises(ContractError, match="may only read"):
        bracket(query)


@pytest.mark.parametrize(
    "query",
    [
        "",
        "SELECT 1; SELECT 2",
        "COPY (PIVOT t ON a) TO 'v.csv'",
        "CREATE TABLE u AS PIVOT t ON a",
        "SET a = 1",
    ],
)
def test_only_one_query_is_run(query):
    with pytest.raises(UsageError, match="one SELECT"):
        require_read_only(query)


@pytest.mark.parametrize(
    "query",
    [
        "PIVOT (SELECT 'é' AS a, \"copy\" FROM read_csv('a.csv')) ON a USING sum(b);",
        "FROM 'a.parquet' UNION FROM query('FROM range(3)') -- enable_logging()",
        "WITH RECURSIVE n AS (SELECT 1 UNION FROM n) SELECT 'COPY; enable_logging()', copy, {type: 'A_NODE'} FROM n",
        "SUMMARIZE t",
        pytest.param("SELECT " + " + ".join(["n"] * 400), id="deep"),
    ],
)
def test_reading_is_allowed(query):
    require_read_only(query)
    assert bracket(query).startswith("(")


@pytest.mark.parametrize("piece", [BREAKING_OUT, "1) + (2", "1), (2", "1) FROM t WHERE (true"])
def test_a_piece_cannot_close_its_brackets(piece):
    with pytest.raises(ContractError, match="one expression or query"):
        bracket(piece)


@pytest.mark.parametrize(
    "keys",
    [
        {"derived": {"x": BREAKING_OUT}},
        {"checks": {"c": f"EXISTS ({LOGGING})"}},
        {"checks": {"c": {"query": COPYING}}},
        {"checks": {"c": {"kind": "row_count", "min": 1, "where": BREAKING_OUT}}},
        {"checks": {"c": {"kind": "not", "of": {"expect": "n > 0", "where": f"EXISTS ({LOGGING})"}}}},
        {"checks": {"c": {"expect": "n > 1", "repair": {"method": "sql", "value": f"({COPYING})"}}}},
        {"summaries": {"s": {"group_by": {"g": BREAKING_OUT}, "measures": {"rows": {"function": "count"}}}}},
    ],
)
def test_no_piece_of_a_contract_writes(tmp_path, monkeypatch, keys):
    monkeypatch.chdir(tmp_path)
    contract = Contract.model_validate({"name": "t", "columns": {"n": "integer"}} | keys)
    with pytest.raises(ContractError, match=rf"{next(iter(keys))}\..*may only read"):
        check(pd.DataFrame({"n": [1]}), contract)
    assert list(tmp_path.iterdir()) == []


def test_lint_gives_the_line(tmp_path):
    (path := tmp_path / "c.yaml").write_text(f'columns: {{n: integer}}\nderived:\n  x: "{BREAKING_OUT}"\n')
    (error,) = lint(path).errors
    assert (error.file, error.line) == (path, 3)
    assert "one expression or query" in error.message

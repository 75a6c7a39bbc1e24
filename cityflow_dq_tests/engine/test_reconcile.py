"""Reconciliation must fail when what was written is wrong."""

import pytest

from cityflow_dq import Contract, load_contract
from cityflow_dq.checks.base import Scope
from cityflow_dq.engine import build, reconcile
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.sql import connect
from cityflow_dq_tests.trips import trips


def rows(*positions):
    return f"(SELECT 'f' AS source_file, unnest({list(positions)}::INT[]) AS source_row)"


@pytest.mark.parametrize(
    ("clean", "held", "failing"),
    [((1, 2), (3,), 0), ((1,), (3,), 1), ((1, 2, 3), (3,), 1), ((1, 1), (3,), 1)],
)
def test_rows_reconcile(clean, held, failing):
    assert (
        reconcile.rows_reconcile(connect(), rows(1, 2, 3), rows(*clean), rows(*held)).failing_rows == failing
    )


def test_a_quarantined_row_without_a_reason_fails():
    held = "(SELECT unnest([['a'], [], NULL]) AS failed_checks)"
    assert reconcile.quarantine_has_reasons(connect(), held).failing_rows == 2


def test_a_summary_row_of_another_day_breaks_the_key():
    written = "(SELECT unnest([DATE '2024-01-01', DATE '2024-01-02']) AS pickup_date, 'Bronx' AS Borough)"
    contract = load_contract("yellow")
    found = reconcile.summary_key_is_unique(
        connect(), contract, "daily_borough_summary", written, "2024-01-01"
    )
    assert (found.failing_rows, found.sample[0]["pickup_date"]) == (1, "2024-01-02")


@pytest.mark.parametrize(
    ("table", "fault", "check"),
    [
        ("clean_trips", "FROM ({}) OFFSET 1", "rows_reconcile"),
        (
            "daily_borough_summary",
            "SELECT * REPLACE (total_revenue + 0.01 AS total_revenue) FROM ({})",
            "daily_borough_summary_reconciles",
        ),
    ],
)
@pytest.mark.slow
def test_a_faulty_write_is_never_published(project, monkeypatch, table, fault, check):
    write = build.copy_to_parquet
    monkeypatch.setattr(
        build,
        "copy_to_parquet",
        lambda con, sql, path: write(con, fault.format(sql) if path.stem == table else sql, path),
    )
    project.write(trips("2024-01-01"))
    report = project.run()["2024-01-01"]
    assert ([result.name for result in report.with_status("fail")], project.count(table)) == ([check], 0)


@pytest.mark.parametrize(
    ("length", "partition"), [("hour", "2025-03-05-09:00"), ("week", "2025-03-03"), ("month", "2025-03-01")]
)
def test_a_summary_is_keyed_by_the_start_of_its_partition(length, partition):
    keys = {"name": "rows", "time_column": "at", "partition": length, "columns": {"at": "timestamp"}}
    contract = Contract.model_validate(
        keys | {"summaries": {"all": {"measures": {"n": {"function": "count"}}}}}
    )
    clean = "(SELECT TIMESTAMP '2025-03-05 09:30' AS at)"
    written = f"({summary_query(contract, 'all', clean, Scope(clean, {}, contract.now()))})"
    for key, failing in [(partition, 0), (contract.grain.shift(partition, 1), 1)]:
        assert (
            reconcile.summary_key_is_unique(connect(), contract, "all", written, key).failing_rows == failing
        )


@pytest.mark.parametrize("key", ["copies", "misplaced"])
def test_a_key_may_have_any_name(key):
    found = reconcile.key_is_unique(connect(), f"(SELECT unnest([7, 8, 9, 9]) AS {key})", [key])
    assert (found.failing_rows, found.evaluated_rows, found.sample[0][key]) == (1, 4, 9)

"""What the other commands and the destination make of a rolled-back day."""

import duckdb
import pytest

from cityflow_dq.actions.review.sheet import exported_lines
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.report.facts import read_facts
from cityflow_dq_tests.sales import CONTRACT, ONE, Sales, sales
from cityflow_dq_tests.trips import shared_project

MONEY = "123456789012345678.91"


def build(shop):
    shop.base = CONTRACT.replace("amount: number", "amount: 'decimal(20,2)'")
    shop.extend()
    for amounts in ((1, "x"), (MONEY, "x")):
        shop.write(sales(ONE, *amounts))
        shop.run()


resent = shared_project(build, Sales)


def test_its_rows_do_not_await_review(resent):
    roll_back(resent.dataset, ONE, "wrong", "ann")
    assert read_facts(dataset_status(resent.dataset)).built[ONE].awaiting_review == 0
    for days, rows in ((None, 0), ([ONE], 1)):
        _header, *lines = exported_lines(resent.dataset, days, None, with_decided=False)
        assert len(lines) == rows


def test_a_restated_decimal_keeps_every_digit(resent):
    assert "from 1.00 to 123,456,789,012,345,678.91" in resent.cli("explain", ONE).stdout


def test_the_destination_hears_of_it_while_the_source_is_down(resent):
    deltalake = pytest.importorskip("deltalake")
    resent.source.rename(resent.root / "away")
    done = resent.cli("rollback", ONE, "--reason", "wrong", "--publish-to", f"delta://{resent.root}/lake")
    files = deltalake.DeltaTable(resent.root / "lake/clean_sales").file_uris()
    assert "The rollback holds" in done.stderr
    assert duckdb.read_parquet(files)["amount"].fetchall() == [(1,)]

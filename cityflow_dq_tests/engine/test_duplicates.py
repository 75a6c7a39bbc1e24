"""Each way of finding repeated rows gives the same, exact count."""

import pandas as pd
import pytest

from cityflow_dq import Contract, check
from cityflow_dq.checks import tables

CONTRACT = {
    "name": "events",
    "columns": {"at": "timestamp", "amount": "number", "note": "text"},
    "checks": {"once": {"kind": "no_duplicate_rows"}},
}


@pytest.mark.parametrize("limit", [None, "_MAX_SORTED_HASHES", "_MAX_LISTED_HASHES"])
def test_rows_that_share_a_hash_are_compared_whole(monkeypatch, limit):
    if limit:
        monkeypatch.setattr(tables, limit, 1)
    rows = [("2024-01-01", 1.0, "a")] * 3 + [("2024-01-01", 1.0, "b")] + [("2024-01-02", None, None)] * 2
    frame = pd.DataFrame([*rows, ("2024-01-03", 2.0, "a")], columns=list(CONTRACT["columns"]))
    result = check(frame, Contract.model_validate(CONTRACT)).result("once")
    assert (result.failing_rows, result.evaluated_rows) == (3, 7)
    assert [row["source_row"] for row in result.sample] == [2, 3, 6]

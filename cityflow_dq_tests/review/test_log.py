"""The log of decisions, and its view."""

import json
from datetime import UTC, date, datetime
from types import SimpleNamespace

from cityflow_dq.results import Decision
from cityflow_dq.sql import connect, records
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.decisions import Change, Entry, append, decisions_view, in_force
from cityflow_dq.store.home import Home

DAY = date(2024, 1, 1)
FARE = Change(column_name="fare", value_before="-1.0", value_after="1.0")


def decide(home, *entries):
    with Workspace(home) as workspace, workspace.commit() as commit:
        append(commit, [Entry(day=DAY, **entry) for entry in entries], "ann", "asked")


def view(home):
    with connect() as con:
        return records(con, decisions_view(home, SimpleNamespace(time_column="at")))


def test_the_last_decision_on_a_row_is_in_force_and_the_view_keeps_all(tmp_path):
    home = Home.at(tmp_path)
    assert (in_force(home), view(home)) == ({}, [])
    decide(home, {"row_id": "a", "decision": "reject"}, {"row_id": "b", "decision": "accept"})
    decide(
        home, {"row_id": "a", "decision": "correct", "changes": [FARE]}, {"row_id": "b", "decision": "undo"}
    )
    assert in_force(home) == {DAY: [Decision(row_id="a", action="correct", values={"fare": "1.0"})]}
    rows = view(home)
    assert [row["decision"] for row in rows] == ["reject", "accept", "correct", "undo"]
    assert (rows[2]["decided_by"], rows[2]["reason"], rows[2]["changes"]) == ("ann", "asked", [dict(FARE)])


def test_a_lapse_and_a_return_each_show_once_however_often_the_day_is_built(tmp_path):
    home = Home.at(tmp_path)
    decide(home, {"row_id": "a", "decision": "accept"})
    for build, lapsed in zip("abcde", ([], ["a"], ["a"], [], []), strict=True):
        report = {
            "day": str(DAY),
            "checked_at": datetime.now(UTC).isoformat(),
            "reviewed": {"lapsed": lapsed},
        }
        home.history_file(DAY, build).parent.mkdir(parents=True, exist_ok=True)
        home.history_file(DAY, build).write_text(json.dumps(report))
    assert [(row["row_id"], row["decision"]) for row in view(home)] == [
        ("2024-01-01_a", "accept"),
        ("2024-01-01_a", "lapsed"),
        ("2024-01-01_a", "resumed"),
    ]

"""Apply people's decisions to a day's rows: accept, correct or reject."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cityflow_dq.checks.base import Scope
from cityflow_dq.checks.tables import POSITION_TEXT
from cityflow_dq.engine.digest import ROW_ID, with_row_ids
from cityflow_dq.engine.session import Session
from cityflow_dq.results import Decision, Reviewed
from cityflow_dq.sql import BROKEN_LINE, INTERNAL_PREFIX, POSITION, UNREADABLE, ident, literal

_CELLS = f"{INTERNAL_PREFIX}cells"
_SHAPE = '[{"row_id": "VARCHAR", "action": "VARCHAR", "failed_checks": ["VARCHAR"], "values": "MAP(VARCHAR, VARCHAR)"}]'


class Review:
    """The decisions in force, matched with the raw rows that have their ids."""

    def __init__(self, session: Session, raw: str, decisions: Sequence[Decision]) -> None:
        self.session, self.raw = session, session.scope(raw)
        renames = session.contract.renames
        self.decisions = {
            each.row_id: each.model_copy(
                update={"failed_checks": [renames.get(name, name) for name in each.failed_checks]}
            )
            for each in decisions
        }
        self.columns = [name for name in self.raw.columns if any(name in each.values for each in decisions)]
        given = json.dumps([each.model_dump() for each in self.decisions.values()])
        self.decided = session.define(
            "decided",
            f"""SELECT {POSITION}, {ROW_ID}, _dq_given.action, _dq_given.failed_checks AS checks,
                    if({self._is_usable()}, {_CELLS}, NULL) AS {_CELLS}
                FROM ({with_row_ids(session.con, raw)})
                JOIN (SELECT *, _dq_given."values" AS {_CELLS}
                      FROM (SELECT unnest(from_json({literal(given)}, '{_SHAPE}')) AS _dq_given))
                ON {ROW_ID} = _dq_given.row_id""",
            keep=True,
        )

    def corrected_rows(self) -> str:
        """A query for the raw rows with their new cells, which are no longer unreadable."""
        unreadable = f"""list_filter(map_entries({UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR)),
            lambda entry: entry.key != {literal(BROKEN_LINE)} AND NOT map_contains({_CELLS}, entry.key))"""
        remaining = f"nullif(to_json(map_from_entries({unreadable}))::VARCHAR, '{{}}')"
        new = {name: self._new_value(name) for name in self.columns}
        new[UNREADABLE] = f"if({_CELLS} IS NULL, {UNREADABLE}, {remaining})"
        return f"""SELECT {self.raw.rewritten(new)} FROM {self.raw.rows}
            LEFT JOIN (SELECT {POSITION}, {_CELLS} FROM {self.decided}) USING ({POSITION}) ORDER BY {POSITION}"""

    def rule_on(self, scope: Scope) -> Scope:
        """The scope, knowing which rows are let through which checks, and which are kept out."""

        def among(condition: str) -> str:
            return f"({POSITION_TEXT} IN (SELECT {POSITION_TEXT} FROM {self.decided} WHERE {condition}))"

        accepts = [each for each in self.decisions.values() if each.action == "accept"]
        accepted = {
            name: among(f"action = 'accept' AND list_contains(checks, {literal(name)})")
            for name in {name for each in accepts for name in each.failed_checks}
        }
        return replace(scope, accepted=accepted, rejected=among("action = 'reject'"))

    def outcome(self, quarantine: str) -> Reviewed:
        held = f"{POSITION_TEXT} IN (SELECT {POSITION_TEXT} FROM ({quarantine}))"
        is_held = dict(self.session.con.execute(f"SELECT {ROW_ID}, {held} FROM {self.decided}").fetchall())
        actions = {row_id: self.decisions[row_id].action for row_id in sorted(is_held)}
        counts = Counter(actions.values())
        return Reviewed(
            accepted=counts["accept"],
            corrected=counts["correct"],
            rejected=counts["reject"],
            still_failing=[
                row_id for row_id, action in actions.items() if action != "reject" and is_held[row_id]
            ],
            lapsed=sorted(self.decisions.keys() - actions.keys()),
        )

    def _new_value(self, name: str) -> str:
        new = f"TRY_CAST({_CELLS}[{literal(name)}] AS {self.raw.columns[name]})"
        return f"if(map_contains({_CELLS}, {literal(name)}), {new}, {ident(name)})"

    def _is_usable(self) -> str:
        """SQL that is true where the new cells fit their columns, and keep the row in its day."""
        contract, tests = self.session.contract, [f"cardinality({_CELLS}) > 0"]
        for name in self.columns:
            new, declared = self._new_value(name), contract.columns.get(name)
            if name == contract.time_column:
                tests.append(f"{new}::DATE = {ident(name)}::DATE")
            elif declared and not declared.nullable:
                tests.append(f"({new} IS NOT NULL OR NOT map_contains({_CELLS}, {literal(name)}))")
            else:
                tests.append(f"({new} IS NOT NULL OR {_CELLS}[{literal(name)}] IS NULL)")
        return " AND ".join(tests)

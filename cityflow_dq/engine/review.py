"""Apply people's decisions to a partition's rows: accept, correct or reject."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cityflow_dq.checks.base import Scope
from cityflow_dq.engine.digest import ROW_ID, with_row_ids
from cityflow_dq.engine.matching import find_moved_rows, present_names
from cityflow_dq.engine.matching import with_cells as with_cells
from cityflow_dq.engine.session import Session
from cityflow_dq.results import Decision, Reviewed
from cityflow_dq.sql import (
    BROKEN_LINE,
    INTERNAL_PREFIX,
    POSITION,
    POSITION_TEXT,
    UNREADABLE,
    ident,
    is_among,
    literal,
)

_CELLS = f"{INTERNAL_PREFIX}cells"
_DECISION_FIELDS = {
    "row_id": "TEXT",
    "action": "TEXT",
    "failed_checks": ["TEXT"],
    "values": "MAP(TEXT, TEXT)",
}


class Review:
    """The decisions in force, matched with the raw rows that have their ids."""

    def __init__(
        self, session: Session, raw: str, decisions: Sequence[Decision], absent: frozenset[str]
    ) -> None:
        """`decisions` come oldest first, and the later of two on one row wins. `absent` columns did not arrive."""
        self.session, self.raw = session, session.scope(raw)
        con, contract = session.con, session.contract
        self._column_names = present_names(contract, self.raw.columns)
        identified = with_row_ids(con, raw)
        self.given = {each.row_id for each in decisions}
        ids = f"SELECT {ROW_ID} FROM ({identified}) WHERE {is_among(ROW_ID, self.given)}"
        self.found = {row_id for (row_id,) in con.execute(ids).fetchall()}
        lost = [each for each in decisions if each.row_id not in self.found]
        self.moved = find_moved_rows(con, contract, raw, absent, lost) if lost else {}
        self.decisions = {  # by the id that the row has now
            row_id: self._in_present_names(each)
            for each in decisions
            for row_id in self.moved.get(each.row_id, [each.row_id])
        }
        corrected = {name for each in self.decisions.values() for name in each.values}
        self.columns = [name for name in self.raw.columns if name in corrected]
        given = [each.model_dump(exclude={"cells"}) | {"row_id": key} for key, each in self.decisions.items()]
        as_structs = f"from_json({literal(json.dumps(given))}, '{json.dumps([_DECISION_FIELDS])}')"
        self.decided = session.define(
            "decided",
            f"""SELECT {POSITION}, {ROW_ID}, _dq_given.action, _dq_given.failed_checks AS checks,
                    if({self._is_usable()}, {_CELLS}, NULL) AS {_CELLS}
                FROM ({identified})
                JOIN (SELECT *, _dq_given."values" AS {_CELLS}
                      FROM (SELECT unnest({as_structs}) AS _dq_given))
                ON {ROW_ID} = _dq_given.row_id""",
            keep=True,
        )

    def _in_present_names(self, decision: Decision) -> Decision:
        """Follow the checks and the columns that have been renamed since a decision was made."""
        renames, columns = self.session.contract.renames, self._column_names
        checks = [renames.get(name, name) for name in decision.failed_checks]
        values = {columns.get(name.lower(), name): text for name, text in decision.values.items()}
        return decision.model_copy(update={"failed_checks": checks, "values": values})

    def corrected_rows(self) -> str:
        """Give a query for the raw rows with their new cells, which are no longer unreadable."""
        unreadable = f"""list_filter(map_entries({UNREADABLE}::JSON::MAP(VARCHAR, VARCHAR)),
            lambda entry: entry.key != {literal(BROKEN_LINE)} AND NOT map_contains({_CELLS}, entry.key))"""
        remaining = f"nullif(to_json(map_from_entries({unreadable}))::VARCHAR, '{{}}')"
        new = {name: self._new_value(name) for name in self.columns}
        new[UNREADABLE] = f"if({_CELLS} IS NULL, {UNREADABLE}, {remaining})"
        return f"""SELECT {self.raw.rewritten(new)} FROM {self.raw.rows}
            LEFT JOIN (SELECT {POSITION}, {_CELLS} FROM {self.decided}) USING ({POSITION}) ORDER BY {POSITION}"""

    def apply_to(self, scope: Scope) -> Scope:
        """Tell the scope which rows are let through which checks, and which are kept out."""

        def among(condition: str) -> str:
            return f"({POSITION_TEXT} IN (SELECT {POSITION_TEXT} FROM {self.decided} WHERE {condition}))"

        accepts = [each for each in self.decisions.values() if each.action == "accept"]
        accepted = {
            name: among(f"action = 'accept' AND list_contains(checks, {literal(name)})")
            for name in {name for each in accepts for name in each.failed_checks}
        }
        return replace(scope, accepted=accepted, rejected=among("action = 'reject'"))

    def outcome(self, quarantine: str) -> Reviewed:
        """Count what the decisions did, given a query for the rows that are quarantined in the end."""
        held = f"{POSITION_TEXT} IN (SELECT {POSITION_TEXT} FROM ({quarantine}))"
        is_held = dict(self.session.con.execute(f"SELECT {ROW_ID}, {held} FROM {self.decided}").fetchall())
        applied = {row_id: self.decisions[row_id] for row_id in is_held}
        counts = Counter(each.action for each in applied.values())
        return Reviewed(
            accepted=counts["accept"],
            corrected=counts["correct"],
            rejected=counts["reject"],
            still_failing=sorted(
                each.row_id for row_id, each in applied.items() if each.action != "reject" and is_held[row_id]
            ),
            lapsed=sorted(self.given - self.found - self.moved.keys()),
            moved={row_id: rows[0] for row_id, rows in self.moved.items()},
        )

    def _new_value(self, name: str) -> str:
        new = f"TRY_CAST({_CELLS}[{literal(name)}] AS {self.raw.columns[name]})"
        return f"if(map_contains({_CELLS}, {literal(name)}), {new}, {ident(name)})"

    def _is_usable(self) -> str:
        """Give SQL that is true where the new cells fit their columns, and keep the row in its partition."""
        contract, tests = self.session.contract, [f"cardinality({_CELLS}) > 0"]
        for name in self.columns:
            new, declared = self._new_value(name), contract.columns.get(name)
            if name == contract.time_column:
                tests.append(f"{contract.grain.start_sql(new)} = {contract.grain.start_sql(ident(name))}")
            elif declared and not declared.nullable:
                tests.append(f"({new} IS NOT NULL OR NOT map_contains({_CELLS}, {literal(name)}))")
            else:
                tests.append(f"({new} IS NOT NULL OR {_CELLS}[{literal(name)}] IS NULL)")
        return " AND ".join(tests)

"""Measure a contract's checks on some rows, and make the output tables. Every command that judges rows uses this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cityflow_dq.checks import Check
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate
from cityflow_dq.engine.measure import measure_asset, measure_table_check
from cityflow_dq.engine.session import Session, needs_lookup
from cityflow_dq.engine.split import Split, split
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.results import Decision
from cityflow_dq.sql import read_parquet

Write = Callable[[str, str], str]  # stores an asset's query, and gives the table that reads it back


@dataclass(frozen=True)
class Evaluation:
    """The outputs, as SQL that holds while the session's connection is open."""

    split: Split
    tables: dict[str, str]  # by asset
    later_cells: list[str]  # queries for the cells that fail on the clean and the quarantined rows

    @property
    def failed_cells(self) -> str:
        return self.split.failed_cells(self.later_cells)


def evaluate(
    session: Session,
    query: str,
    *,
    absent: frozenset[str] = frozenset(),
    decisions: Sequence[Decision] = (),
    write: Write | None = None,
) -> Evaluation:
    """Split the conformed rows of `query`, summarise them, and measure each asset into the session.

    With `write`, an asset is stored first, and its checks judge what was written.
    """
    contract, divided = session.contract, split(session, query, absent=absent, decisions=decisions)
    found = Evaluation(divided, {contract.raw: divided.rows.given}, [])
    judged_here = {name for name, check in contract.checks.items() if not isinstance(check, HistoryCheck)}

    def add(asset: str, rows: str) -> None:
        table = found.tables[asset] = write(asset, rows) if write else f"({rows})"
        if session.checks_on(asset, Check).keys() & judged_here:
            found.later_cells.extend(measure_asset(session, asset, session.scope(table)).failed_cells)

    add(contract.clean, divided.rows.clean)
    add(contract.quarantine, divided.rows.quarantine)
    session.measurements[builtin.MIN_PASS_RATE] = gate.pass_rate(
        contract, divided.rows.total, divided.rows.quarantined
    )
    for name, summary in contract.summaries.items():
        if missing := session.missing_lookups & set(summary.join):
            session.measurements |= dict.fromkeys(session.checks_on(name, Check), needs_lookup(min(missing)))
            continue
        with session.guard(builtin.reconciles(name) if write else builtin.MIN_PASS_RATE, f"summaries.{name}"):
            add(name, summary_query(contract, name, found.tables[contract.clean], divided.rows.scope))
    return found


def dataset_checks(contract: Contract) -> dict[str, str]:
    """Map each check with `scope: dataset` to the asset whose rows it judges."""
    judged = {}
    for name, check in contract.checks.items():
        if isinstance(check, TableCheck) and check.scope == "dataset":
            asset = contract.placements[name].asset
            # A check that guards the clean rows compares clean rows, since quarantined ones are not served.
            judged[name] = contract.clean if asset == contract.raw and not check.output_of else asset
    return judged


def measure_on_dataset(session: Session, name: str, rows: str, published: Sequence[Path] = ()) -> list[str]:
    """Measure one of `dataset_checks` on its rows and the other partitions' files, and give its failed cells."""
    contract = session.contract
    asset = contract.placements[name].asset
    if not (check := session.checks_on(asset, TableCheck).get(name)):
        return []
    others = read_parquet(*published) if published else None
    if asset == contract.raw and check.output_of:
        rows = f"({session.with_derived(f'FROM {rows}')})"
        others = others and f"({session.with_derived(f'FROM {others}')})"
    day = contract.summaries[asset].day_column if asset in contract.summaries else contract.time_column
    scope = replace(session.scope(rows, beside=others), published=others, day_column=day)
    cells = measure_table_check(session, name, check, scope)
    return cells if scope.positions else []

"""Observe a partition for the checks against history: its volumes, failing shares and measures."""

from cityflow_dq.checks import FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.history import HistoryCheck, QuarantinedShare
from cityflow_dq.contract import Aggregate, Contract, builtin
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.summary import aggregate_sql
from cityflow_dq.privacy import sensitive_columns
from cityflow_dq.results import Observation, Observations
from cityflow_dq.sql import ident, one_row, scalar

MAX_SEGMENTS = 500  # the largest are kept, so that a column of ids cannot bloat the history


def observe(session: Session, tables: dict[str, str]) -> dict[str, Observations]:
    """Observe the partition for each check against history. `tables` names the rows of each asset that was built."""
    observed = {}
    for asset, rows in tables.items():
        for name, check in session.checks_on(asset, HistoryCheck).items():
            with session.guard(name):
                if isinstance(check, Volume):
                    observed[name] = _volume(session, check, rows)
                elif isinstance(check, FailingShare):
                    observed[name] = _failing_share(session, check.check)
                elif isinstance(check, QuarantinedShare):
                    observed[name] = _failing_share(session, builtin.MIN_PASS_RATE)
                elif isinstance(check, SummaryMeasures):
                    observed[name] = observe_measures(session, check, tables[session.contract.clean])
    # A partition without rows has a volume, but no share or measure.
    return {
        name: seen
        for name, seen in observed.items()
        if seen or session.contract.all_checks[name].kind == "volume"
    }


def _volume(session: Session, check: Volume, rows: str) -> Observations:
    covered = f"FROM {rows} WHERE {check.applies}"
    if not check.by:
        total = scalar(session.con, f"SELECT count(*) {covered}")
        return {"": Observation(value=total, rows=total)}
    counts = f"SELECT {ident(check.by)}, count(*) AS _dq_rows {covered} GROUP BY ALL"
    found = session.con.execute(
        f"""SELECT coalesce({ident(check.by)}::VARCHAR, 'null'), _dq_rows, sum(_dq_rows) OVER ()
            FROM ({counts}) ORDER BY 2 DESC, 1 LIMIT {MAX_SEGMENTS}"""
    ).fetchall()
    return {segment: Observation(value=count, rows=total) for segment, count, total in found}


def _failing_share(session: Session, name: str) -> Observations:
    found = session.measurements.get(name)
    if not (found and found.evaluated_rows):
        return {}
    failing = found.failing_rows if found.before_repair is None else found.before_repair
    return {"": Observation(value=failing, rows=found.evaluated_rows)}


def watched_measures(contract: Contract, check: SummaryMeasures) -> dict[str, Aggregate]:
    """Give the measures to watch, by the name under which each is observed. A sum is watched for each row."""
    watched, sensitive = {}, sensitive_columns(contract)
    for name, measure in contract.summaries[check.summary].measures.items():
        is_wanted = name in check.measures or not (check.measures or measure.function == "count")
        if is_wanted and name not in sensitive:
            per_row = measure.function == "sum"
            watched[f"{name}_per_row" if per_row else name] = measure
    return watched


def observe_measures(session: Session, check: SummaryMeasures, clean: str) -> Observations:
    measures = watched_measures(session.contract, check)
    aggregates = "".join(f", {aggregate_sql(measure)}" for measure in measures.values())
    rows, *values = one_row(session.con, f"SELECT count(*){aggregates} FROM {clean} WHERE {check.applies}")
    return {
        name: Observation(value=round(value / rows if measure.function == "sum" else value, 6), rows=rows)
        for (name, measure), value in zip(measures.items(), values, strict=True)
        if rows and value is not None
    }

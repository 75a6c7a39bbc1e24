"""The day's figures that checks against history compare."""

from cityflow_dq.checks import FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.contract import Aggregate, Contract
from cityflow_dq.engine.summary import aggregate_sql
from cityflow_dq.engine.workbench import Workbench
from cityflow_dq.results import Observation, Observations
from cityflow_dq.sql import ident, one_row

MAX_SEGMENTS = 500  # the largest are kept, so that a column of ids cannot bloat the history


def observe(bench: Workbench, tables: dict[str, str]) -> dict[str, Observations]:
    """`tables` names the rows of each asset that was built."""
    observed = {}
    for asset, rows in tables.items():
        for name, check in bench.checks_on(asset, HistoryCheck).items():
            with bench.guard(name):
                if isinstance(check, Volume):
                    observed[name] = _volume(bench, check, rows)
                elif isinstance(check, FailingShare):
                    observed[name] = _failing_share(bench, check)
                elif isinstance(check, SummaryMeasures):
                    observed[name] = _measures(bench, check, tables[bench.contract.clean])
    # No rows is a volume; it is no share or measure.
    return {
        name: seen for name, seen in observed.items() if seen or bench.contract.checks[name].kind == "volume"
    }


def _volume(bench: Workbench, check: Volume, rows: str) -> Observations:
    segment = f"coalesce({ident(check.by)}::VARCHAR, 'null')" if check.by else "''"
    counts = f"SELECT {ident(check.by) if check.by else ''}{', ' if check.by else ''}count(*) AS _dq_rows"
    found = bench.con.execute(
        f"""SELECT {segment}, _dq_rows, sum(_dq_rows) OVER ()
            FROM ({counts} FROM {rows} WHERE {check.applies} GROUP BY ALL) ORDER BY 2 DESC, 1 LIMIT {MAX_SEGMENTS}"""
    ).fetchall()
    return {segment: Observation(value=count, rows=total) for segment, count, total in found}


def _failing_share(bench: Workbench, check: FailingShare) -> Observations:
    found = bench.measurements.get(check.check)
    if not (found and found.evaluated_rows):
        return {}
    failing = found.failing_rows if found.before_repair is None else found.before_repair
    return {"": Observation(value=failing, rows=found.evaluated_rows)}


def watched_measures(contract: Contract, check: SummaryMeasures) -> dict[str, Aggregate]:
    """By the name that each is observed under. A sum follows the volume, so its mean is what is watched."""
    watched = {}
    for name, measure in contract.summaries[check.summary].measures.items():
        if name in check.measures or not (check.measures or measure.function == "count"):
            per_row = measure.function == "sum"
            watched[f"{name}_per_row" if per_row else name] = measure
    return watched


def _measures(bench: Workbench, check: SummaryMeasures, clean: str) -> Observations:
    measures = watched_measures(bench.contract, check)
    aggregates = "".join(f", {aggregate_sql(measure)}" for measure in measures.values())
    rows, *values = one_row(bench.con, f"SELECT count(*){aggregates} FROM {clean} WHERE {check.applies}")
    return {
        name: Observation(value=round(value / rows if measure.function == "sum" else value, 6), rows=rows)
        for (name, measure), value in zip(measures.items(), values, strict=True)
        if rows and value is not None
    }

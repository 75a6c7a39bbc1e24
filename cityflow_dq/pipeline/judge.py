"""Judge a build against the other days, and write its report."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

from cityflow_dq.checks.tables import TableCheck
from cityflow_dq.engine.build import REPAIRS, Build
from cityflow_dq.engine.gate import notes_of
from cityflow_dq.engine.judge import judge_all, row_check_counts, stopped_assets
from cityflow_dq.engine.measure import measure_table_check
from cityflow_dq.engine.session import Session
from cityflow_dq.pipeline.history import History, against_history
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.results import Measurement, Report
from cityflow_dq.sql import Connection, read_parquet
from cityflow_dq.store.index import Index


def judge_build(con: Connection, plan: DayPlan, build: Build, past: History, run_id: str) -> Report:
    measured = build.measurements | against_history(build, past) | _against_dataset(con, build, past.index)
    return _report(plan, build, measured, run_id)


def _against_dataset(con: Connection, build: Build, index: Index) -> dict[str, Measurement]:
    """The checks on everything that would be published: the other days, and this build in place of its day."""
    inputs, contract = build.inputs, build.inputs.contract
    checks = contract.checks.values()
    if not any(isinstance(check, TableCheck) and check.scope == "dataset" for check in checks):
        return {}
    others = [state for day, state in index.states().items() if day != inputs.day]
    with con.cursor() as cursor:
        session = Session(cursor, contract, inputs.lookups.usable, inputs.now)
        for asset in contract.assets:
            for name, check in session.checks_on(asset, TableCheck).items():
                # On the way into the clean rows, it is the clean rows that must not collide.
                table = contract.clean if asset == contract.raw and not check.output_of else asset
                if check.scope != "dataset" or table not in build.files:
                    continue
                holders = [state for state in others if table in state.files]
                if lost := [harm for state in holders if (harm := index.damage(state).get(table))]:
                    session.measurements[name] = Measurement(
                        error=f"it cannot see the whole dataset: {lost[0]}"
                    )
                    continue
                paths = [index.home.table_file(table, state.day) for state in holders]
                scope = session.scope(read_parquet(build.files[table]))
                measure_table_check(
                    session, name, check, replace(scope, published=(paths and read_parquet(*paths)) or None)
                )
                session.measurements[name].compared_with = f"{len(paths):,} other published days"
    return session.measurements


def _report(plan: DayPlan, build: Build, measurements: Mapping[str, Measurement], run_id: str) -> Report:
    contract, checked_at = build.inputs.contract, datetime.now(UTC)
    waivers = contract.waivers_for(plan.day, build.inputs.now.date())
    skipped = set(contract.assets) - set(plan.assets)
    results = [each for each in judge_all(contract, measurements, waivers) if each.asset not in skipped]
    failed, stopped = [result for result in results if result.status == "fail"], stopped_assets(results)
    origin = plan.state.raw_origin if plan.state and plan.from_stored_raw else None
    return Report(
        day=plan.day,
        status="blocked" if failed else "published",
        total_rows=build.rows.get(contract.raw, 0),
        rows_failed_any_check=build.rows.get(contract.quarantine, 0),
        rows_passed=build.rows.get(contract.clean, 0),
        checks=row_check_counts(contract, results),
        results=results,
        reasons=[f"{result.name}: {result.message}" for result in failed],
        notes=notes_of(plan.ledgers),
        repaired_cells=build.rows.get(REPAIRS, 0),
        totals=build.totals,
        quarantined_totals=build.quarantined_totals,
        observations=build.observations,
        assets={
            name: build.rows[name] for name in plan.assets if name in build.files and name not in stopped
        },
        sources=origin.sources if origin else [ledger.version for ledger in plan.ledgers],
        fingerprints=plan.fingerprints,
        build_id=f"{checked_at:%Y%m%dT%H%M%S%f}-{uuid4().hex[:6]}",
        run_id=run_id,
        checked_at=checked_at,
    )

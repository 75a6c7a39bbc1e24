"""Judge a stored day again from its raw rows, as a back-test and a run of the checks alone do."""

from datetime import UTC, datetime

from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import reconcile
from cityflow_dq.engine.evaluate import dataset_checks, measure_on_dataset
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.ledger import DayRows
from cityflow_dq.engine.session import Session
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.holdings import source_fingerprint
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.reasons import Cause, Reason
from cityflow_dq.results import Day, Measurement
from cityflow_dq.sql import Connection, read_parquet, scratch_connection
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState, StoredLedger


def plan_from_store(planner: Planner, state: DayState) -> DayPlan:
    """Plan a stored day from its raw rows. If those will not serve, `from_stored_raw` is false, with the reason."""
    contract, origin, stored = planner.contract, state.raw_origin, planner.holdings.stored
    if origin is None or origin.source != state.fingerprints.source:
        return DayPlan(state.day, state)  # its last build was stopped before it had raw rows
    if origin.reading != contract.reading_fingerprint:
        return DayPlan(state.day, state, [Reason(Cause.READING_CHANGED)])
    if harm := planner.index.damage(state, thorough=True).get(contract.raw):
        return DayPlan(state.day, state, [Reason(Cause.DAMAGED, harm)])
    ledgers = [stored[name] for name in state.sources if name in stored]
    if source_fingerprint(ledgers, state.day) != origin.source:
        # The files have moved on, so only the day's own count is known.
        rows = state.files[contract.raw].rows
        days = [DayRows(day=state.day, rows=rows, digest=0)]
        ledgers = [StoredLedger(name=contract.raw, rows=rows, days=days, path="", sha256="", reading="")]
    facts = planner.facts(())
    return DayPlan(
        state.day,
        state,
        assets=contract.assets,
        ledgers=ledgers,
        fingerprints=facts.fingerprints(state.day, origin.source),
        decisions=facts.decisions.get(state.day, ()),
        from_stored_raw=True,
    )


def audit_published(con: Connection, contract: Contract, index: Index, day: Day) -> dict[str, Measurement]:
    """Read back the published files, where they are one build's: each is whole, and the rows reconcile."""
    state = index.state(day)
    current = (
        {name for name, file in state.files.items() if file.build_id == state.build_id} if state else set()
    )
    if state is None or not current >= {contract.raw, contract.clean, contract.quarantine}:
        return {}
    if damage := [
        harm for name, harm in index.damage(state, thorough=True).items() if name in contract.assets
    ]:
        return {
            builtin.ROWS_RECONCILE: Measurement(
                error=f"{'; '.join(damage)}; materialise the day to rebuild it"
            )
        }
    raw, clean, quarantine, *_ = (
        read_parquet(index.home.table_file(asset, day)) for asset in contract.assets
    )
    return {
        builtin.ROWS_RECONCILE: reconcile.rows_reconcile(con, raw, clean, quarantine),
        builtin.QUARANTINE_HAS_REASONS: reconcile.quarantine_has_reasons(con, quarantine),
    }


def dataset_conflicts(dataset: Dataset, day: Day) -> list[str]:
    """Say which checks of the whole dataset the rows that a day serves fail, beside the other days' as they are."""
    contract, index, lookups = dataset.contract, Index(dataset.home), published_lookups(dataset)
    with scratch_connection() as (con, _):
        session = Session(con, contract, lookups, datetime.now(UTC))
        for name, asset in dataset_checks(contract).items():
            states = index.states().items()
            served = {at: index.served_file(state, asset) for at, state in states if asset in state.files}
            if own := served.pop(day, None):
                measure_on_dataset(session, name, read_parquet(own), list(served.values()))
    results = (judge(contract, name, measured) for name, measured in session.measurements.items())
    return [
        f"Beside the other days, these rows now fail {each.name}: {each.message}"
        for each in results
        if each.status in ("warn", "fail")
    ]

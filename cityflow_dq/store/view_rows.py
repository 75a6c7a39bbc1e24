"""The views whose rows come from the change log: their columns, and the functions that make their rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC
from typing import Any

from pydantic_core import to_json

from cityflow_dq.partitions import Partition, day_of
from cityflow_dq.results import Record
from cityflow_dq.store import layout
from cityflow_dq.store.decisions import decision_rows
from cityflow_dq.store.home import Home
from cityflow_dq.store.incidents import find_incidents
from cityflow_dq.store.records import Build, StoredContract
from cityflow_dq.store.state import State

Row = dict[str, Any]


class StaleMark(Record):
    entry: int  # the mark holds until a later log entry changes the partition
    reasons: list[str]


class StaleMarks(Record):
    """The partitions that the last run's plan found stale."""

    partitions: dict[Partition, StaleMark] = {}


def stale_reasons(home: Home, state: State) -> dict[Partition, list[str]]:
    marks = (home.read(StaleMarks, layout.STALE_MARKS) or StaleMarks()).partitions
    marked = ((stored, marks[stored.partition]) for stored in state.among(marks))
    return {stored.partition: mark.reasons for stored, mark in marked if mark.entry == stored.entry}


def _keys(partition: Partition) -> Row:
    return {"day": day_of(partition), "partition": partition or None}


def _about(build: Build) -> Row:
    names = ("build_id", "run_id", "total_rows", "rows_passed", "rows_failed_any_check", "erased_rows")
    return _keys(build.partition) | {name: getattr(build, name) for name in names}


def _days(home: Home, state: State) -> Iterator[Row]:
    stale = stale_reasons(home, state)
    for partition, stored in state.partitions.items():
        build, reasons, left_behind = stored.current, stale.get(partition, []), stored.pointer.left_behind
        earlier = [f"stale, from an earlier build: {', '.join(left_behind)}"] if left_behind else []
        yield _about(build) | {
            "status": "stale" if reasons and not stored.is_withdrawn else stored.status,
            "stale": bool(reasons or earlier),
            "stale_reason": "; ".join([*earlier, *reasons]) or None,
            "pass_rate": round(build.rows_passed / build.total_rows, 4) if build.total_rows else None,
            "blocked_by": stored.blocked_by,
            "warnings": stored.warnings,
            "waived": stored.waived,
            "source_files": build.parts,
            "checked_at": build.checked_at,
            "waiting_build": stored.waiting and stored.waiting.build_id,
        }


def _builds(home: Home, state: State) -> Iterator[Row]:
    for stored in state.with_history:
        is_in_service = stored.partition in state.partitions and not stored.is_withdrawn
        for build in stored.builds:
            yield _about(build) | {
                "built_at": build.checked_at,
                "why": "; ".join(build.why),
                "status": build.status,
                "current": is_in_service and build.build_id == stored.pointer.current,
                "kept": stored.has_tables(build),
                "previous": build.previous,
                "contract": build.contract,
                "waiting": build is stored.waiting,
            }


def _contracts(home: Home, state: State) -> Iterator[Row]:
    for name in {build.contract for stored in state.with_history for build in stored.builds}:
        if name and (contract := home.read(StoredContract, layout.contract_file(name))):
            yield {"name": name, "text": contract.text}


def _rollbacks(home: Home, state: State) -> Iterator[Row]:
    for hold in (hold for stored in state.with_history for hold in stored.rollbacks):
        yield dict(hold) | _keys(hold.partition) | {"rolled_back_at": hold.at, "rolled_back_by": hold.by}


def _releases(home: Home, state: State) -> Iterator[Row]:
    for each in (release for stored in state.with_history for release in stored.releases):
        yield dict(each) | _keys(each.partition) | {"released_at": each.at, "released_by": each.by}


def _erasures(home: Home, state: State) -> Iterator[Row]:
    for number, each in enumerate(state.erasures):
        about = {"erased_at": each.at, "erased_by": each.by, "reason": each.reason}
        yield about | {"column_name": each.column, "finished": number < state.erasures_done}


def _incidents(home: Home, state: State) -> Iterator[Row]:
    for incident in find_incidents(state):
        ends = {end: getattr(incident, end) or None for end in ("first_partition", "last_partition")}
        yield incident.model_dump() | ends


def _columns(text: str) -> dict[str, str]:
    """Read `name TYPE` pairs, one to a line or separated by semicolons. A column without a type is text."""
    pairs = (pair.strip().partition(" ") for pair in text.replace("\n", ";").split(";") if pair.strip())
    return {name: of or "VARCHAR" for name, _, of in pairs}


_COUNTS = "total_rows BIGINT; rows_passed BIGINT; rows_failed_any_check BIGINT"
CONTRACTS = "contracts"  # no view of its own: `builds` takes each contract's text from these rows
COLUMNS = {
    "days": _columns(f"""day DATE; status; stale BOOLEAN; stale_reason; {_COUNTS}; pass_rate DOUBLE
        blocked_by VARCHAR[]; warnings VARCHAR[]; waived VARCHAR[]; source_files VARCHAR[]
        run_id; build_id; checked_at TIMESTAMP; partition; waiting_build; erased_rows BIGINT"""),
    "builds": _columns(f"""day DATE; build_id; built_at TIMESTAMP; why; status; {_COUNTS}
        current BOOLEAN; kept BOOLEAN; previous; run_id; contract; partition; waiting BOOLEAN; erased_rows BIGINT"""),
    CONTRACTS: _columns("name; text"),
    "rollbacks": _columns("""day DATE; rolled_back_at TIMESTAMP; rolled_back_by; reason
        from_build; to_build; withdrawn BOOLEAN; partition"""),
    "releases": _columns("day DATE; released_at TIMESTAMP; released_by; reason; build_id; partition"),
    "erasures": _columns("erased_at TIMESTAMP; erased_by; reason; column_name; finished BOOLEAN"),
    "decisions": _columns("""day DATE; row_id; decision; decided_by; decided_at TIMESTAMP; reason
        changes STRUCT(column_name VARCHAR, value_before VARCHAR, value_after VARCHAR)[]
        failed_checks VARCHAR[]; source_file; source_row BIGINT; review_id BIGINT"""),
    "incidents": _columns("""name; first_day DATE; last_day DATE; days BIGINT; status; severity
        failing_days BIGINT; message; size DOUBLE; failing_rows BIGINT; columns VARCHAR[]
        reason; acknowledged_by; acknowledged_at TIMESTAMP; until DATE; expected BOOLEAN
        unhandled_days BIGINT; first_partition; last_partition"""),
}
_MAKERS: Mapping[str, Callable[[Home, State], Iterable[Row]]] = {
    "days": _days,
    "builds": _builds,
    CONTRACTS: _contracts,
    "rollbacks": _rollbacks,
    "releases": _releases,
    "erasures": _erasures,
    "decisions": decision_rows,
    "incidents": _incidents,
}


def rows_as_json(home: Home, state: State, view: str) -> bytes:
    """Make a view's rows, as a JSON array. Times are in UTC."""
    columns = COLUMNS[view]
    rows = [dict(zip(columns, map(row.get, columns), strict=True)) for row in _MAKERS[view](home, state)]
    for name in (name for name, of in columns.items() if of == "TIMESTAMP"):
        for row in rows:
            if moment := row[name]:
                row[name] = moment.astimezone(UTC).replace(tzinfo=None)
    return to_json(rows, inf_nan_mode="null")

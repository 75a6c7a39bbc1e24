"""Read a lookup's files into one table, and check it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cityflow_dq.checks import Check
from cityflow_dq.checks.tables import SAMPLE_ROWS
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine import gate, reconcile
from cityflow_dq.engine.digest import content_digest
from cityflow_dq.engine.evaluate import measure_asset
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.ledger import STAGED, Ledger
from cityflow_dq.engine.session import Session
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.quotes import quote
from cityflow_dq.results import Measurement
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import (
    SOURCE_FILE,
    SOURCE_ROW,
    UNREADABLE,
    Connection,
    one_row,
    read_parquet,
    records,
    union_by_name,
    write_parquet,
)


@dataclass(frozen=True)
class LookupTable:
    path: Path | None  # None when it could not be read
    rows: int
    digest: str
    readable: Measurement


def conform_lookup(
    con: Connection, name: str, files: Sequence[tuple[Part, Rows]], scratch: Path
) -> LookupTable:
    ledgers = [Ledger(name=file.name, findings=rows.findings) for file, rows in files]
    if (readable := gate.readable(ledgers)).failing_rows:
        return LookupTable(None, 0, fingerprint(readable.message), readable)
    query = union_by_name(rows.query for _, rows in files)
    bad = f"SELECT {SOURCE_FILE}, {SOURCE_ROW}, {UNREADABLE} FROM ({query}) WHERE {UNREADABLE} IS NOT NULL"
    if sample := records(con, f"{bad} ORDER BY ALL LIMIT {SAMPLE_ROWS}"):
        file, row, values = sample[0].values()
        message = f"{file}: row {row} has unreadable values: {quote(values)}"
        readable = Measurement(
            failing_rows=1, evaluated_rows=len(files), unit="files", message=message, sample=sample
        )
        return LookupTable(None, 0, fingerprint(message), readable)
    own_columns = f"SELECT * EXCLUDE ({SOURCE_FILE}, {SOURCE_ROW}, {UNREADABLE}) FROM ({query})"
    return lookup_table(con, write_parquet(con, own_columns, scratch / f"lookup-{name}.{STAGED}"))


def lookup_table(con: Connection, path: Path) -> LookupTable:
    query = f"FROM {read_parquet(path)}"
    rows, digest = one_row(con, f"SELECT count(*), {content_digest(con, query)} {query}")
    return LookupTable(path, rows, fingerprint(rows, digest), Measurement(evaluated_rows=1, unit="files"))


@dataclass(frozen=True)
class CheckedLookups:
    usable: dict[str, Path]  # those that no blocking check stopped
    measurements: dict[str, Measurement]


def check_lookups(con: Connection, contract: Contract, tables: Mapping[str, LookupTable]) -> CheckedLookups:
    readable = {name: table.path for name, table in tables.items() if table.path}
    with con.cursor() as cursor:
        session = Session(cursor, contract, readable, contract.now())
        for name, table in tables.items():
            session.measurements[builtin.is_readable(name)] = table.readable
        for name, path in readable.items():
            scope = session.scope(read_parquet(path))
            if key := contract.lookups[name].key:
                unique = reconcile.key_is_unique(cursor, scope.rows, scope.with_offsets(key))
                session.measurements[builtin.key_is_unique(name)] = unique
            measure_asset(session, contract.lookup_assets[name], scope)
    for name in contract.lookups.keys() - tables.keys():
        absent = Measurement(message=f"the lookup {name} was not given", missing_lookup=name)
        session.measurements |= dict.fromkeys(session.checks_on(contract.lookup_assets[name], Check), absent)
    results = [judge(contract, name, found) for name, found in session.measurements.items()]
    failed = {result.asset for result in results if result.status == "fail"}
    usable = {name: path for name, path in readable.items() if contract.lookup_assets[name] not in failed}
    return CheckedLookups(usable, session.measurements)

"""Keep the catalog in step with the contract and with the columns that files bring."""

from collections.abc import Mapping
from datetime import UTC, datetime

from cityflow_dq.contract import Contract
from cityflow_dq.engine.bind import bind
from cityflow_dq.engine.build import FAILED_CELLS, REPAIRS
from cityflow_dq.engine.evaluate import NO_FAILED_CELLS
from cityflow_dq.engine.repair import NO_REPAIRS
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, column_types
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Catalog, Change
from cityflow_dq.store.state import State


def catalog_for(con: Connection, contract: Contract, earlier: Catalog | None) -> Catalog:
    """Make the catalog for a contract. A new contract's SQL is bound first, so a broken one changes nothing."""
    renames = contract.renames
    version = fingerprint(contract.fingerprint, renames)
    if earlier and earlier.contract == version:
        return earlier
    columns = bind(con, contract)
    columns[contract.stray] = columns[contract.raw]
    columns[FAILED_CELLS] = column_types(con, f"({NO_FAILED_CELLS})")
    columns[REPAIRS] = column_types(con, f"({NO_REPAIRS})")
    catalog = Catalog(
        contract=version,
        time_column=contract.time_column,
        grain=contract.grain,
        raw=contract.raw,
        row_tables=[contract.raw, contract.clean, contract.quarantine, contract.stray],
        columns=columns,
        daily=[*contract.assets, FAILED_CELLS, REPAIRS],
        checks=list(contract.all_checks),
        renames=renames,
    )
    if earlier is None:
        return catalog
    catalog.checks = list(dict.fromkeys([*catalog.checks, *earlier.checks]))
    chained = {former: renames.get(name, name) for former, name in earlier.renames.items()} | renames
    catalog.renames = {former: name for former, name in chained.items() if former not in contract.all_checks}
    # A column that the contract no longer declares is still in the stored days.
    catalog = with_columns(catalog, earlier.unknown_columns | earlier.columns[earlier.raw])
    aliases = {alias.lower(): name for name, column in contract.columns.items() for alias in column.aliases}
    catalog.former_columns = {
        former: aliases[former.lower()] for former in catalog.unknown_columns if former.lower() in aliases
    }
    return catalog


def with_columns(catalog: Catalog, raw_columns: Mapping[str, str]) -> Catalog:
    """Add to the catalog, as unknown columns, any of these that it does not know."""
    known = {name.lower() for name in (*catalog.columns[catalog.raw], *catalog.unknown_columns)}
    unknown = dict(catalog.unknown_columns)
    for name, duckdb_type in raw_columns.items():
        if name.startswith(INTERNAL_PREFIX):
            continue
        if name.lower() not in known:
            unknown[name] = duckdb_type
        elif unknown.get(name, duckdb_type) != duckdb_type:
            unknown[name] = "VARCHAR"
    return catalog.model_copy(update={"unknown_columns": unknown})


def adopt_contract(con: Connection, home: Home, contract: Contract) -> None:
    """Store the contract's catalog in the home, if it is new there."""

    def adopt(state: State) -> Change | None:
        catalog = catalog_for(con, contract, state.catalog)
        return None if catalog is state.catalog else Change(at=datetime.now(UTC), catalog=catalog)

    home.commit(adopt)

"""Put a contract's checks on a user's own asset, which they never change. With a home, see watched.py."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast
from urllib.parse import quote
from zoneinfo import ZoneInfo

import dagster as dg

from cityflow_dq import api
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.engine.batch import checks_of_writing
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.asset_source import Asset, AssetSource, place_lookups
from cityflow_dq.orchestration.checks import check_spec, partitioned_checks_allowed
from cityflow_dq.orchestration.failures import errors_as_failures
from cityflow_dq.orchestration.metadata import result_fields
from cityflow_dq.orchestration.partitions import implied_keys
from cityflow_dq.orchestration.watched import WatchedAsset
from cityflow_dq.pipeline.dataset import Dataset, Place, open_dataset
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Result
from cityflow_dq.sql import BAD_SQL, Connection, first_line, ident, literal, write_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import ServedBy

_ADDRESS = re.compile(r"[/\\]|^\$\{")  # unlike a table's name, it has a slash or starts with a variable


def contract_checks(
    contract: str | Path | Contract,
    asset: Asset | str | Sequence[str],
    *,
    home: Place | None = None,
    table: str | Path | Sequence[str] | None = None,
    duckdb_resource: str = "duckdb",
    lookups: "Mapping[str, api.Frame | Place | Asset] | None" = None,
    deps: Iterable[dg.AssetKey | str | Sequence[str]] = (),
    partitions_def: dg.PartitionsDefinition | None = None,
) -> dg.AssetChecksDefinition:
    """Define an asset check for each of the contract's checks. A blocking one stops what is downstream in the run.

    A `home` keeps the results, which adds the checks against history, `explain`, alerts and the report.
    Without `table`, the asset's IO manager loads it: a frame, an Arrow table or a file's path. `table` is any
    source's address, or a name ("shop.orders") in the database of the DuckDBResource named `duckdb_resource`.
    The checks also wait for `deps`. `partitions_def` is for an asset that is given by its key.
    """
    source = AssetSource.of(asset if isinstance(asset, Asset) else dg.AssetKey.from_coercible(asset))
    key, partitions = source.key, partitions_def or source.partitions
    after = set(map(dg.AssetKey.from_coercible, deps))
    address, name = _address_or_name(table)
    if home:
        if not all(isinstance(each, Place | Asset) for each in (lookups or {}).values()):
            raise UsageError("With `home`, a lookup is a place or an asset, and not a frame.")
        places, assets = place_lookups(cast("Mapping[str, Place | Asset]", lookups), root := Home.at(home))

        def opener() -> Dataset:
            dataset = open_dataset(str(root), contract, address or root.location(layout.LANDING), places)
            return replace(dataset, dagster=ServedBy(has_jobs=False))

        in_resource = (duckdb_resource, quote(".".join(name))) if name else None
        return WatchedAsset(source, opener, assets, after, in_resource).checks(partitions)

    loaded = load_contract(contract)
    if address and partitions and loaded.time_column:
        raise UsageError("To check the partitions of a table that is given by its address, give `home` too.")
    implied = implied_keys(partitions)
    loaded = loaded.model_copy(
        update={each: implied[each] for each in implied.keys() - loaded.model_fields_set}
    )
    from_assets = {
        name: AssetSource.of(each) for name, each in (lookups or {}).items() if isinstance(each, Asset)
    }
    after |= {each.key for each in from_assets.values()}
    specs = {name: check_spec(loaded, name, key, partitions, after - {key}) for name in _batch_checks(loaded)}

    def results(context: dg.AssetCheckExecutionContext, rows: "api.Data") -> Iterator[dg.AssetCheckResult]:
        load = context.op_execution_context.load_asset_value
        values = {name: load(each.key, python_type=each.python_type) for name, each in from_assets.items()}
        report = api.check(rows, loaded, lookups=cast("api.Lookups", {**(lookups or {}), **values}))
        judged = [
            _warn_of_kept_rows(loaded, result)
            for result in shareable(loaded, report).results
            if result.name in specs
        ]
        judged = [each for each in judged if specs[each.name].key in context.selected_asset_check_keys]
        for result in judged:
            yield dg.AssetCheckResult(asset_key=key, check_name=result.name, **result_fields(loaded, result))
        if failed := [f"{each.name}: {each.message}" for each in judged if each.blocks]:
            raise dg.Failure("\n".join(failed), allow_retries=False)

    def check_value(context: dg.AssetCheckExecutionContext, rows: Any) -> Iterator[dg.AssetCheckResult]:
        with errors_as_failures():
            yield from results(context, _as_checkable(rows, key))

    def check_table(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with errors_as_failures(), TemporaryDirectory(prefix="cityflow-") as folder:
            yield from results(context, address or export_table(context, Path(folder)))

    def export_table(context: dg.AssetCheckExecutionContext, folder: Path) -> Path:
        with getattr(context.resources, duckdb_resource).get_connection() as con, con:
            con.execute(f"SET TimeZone = {literal(loaded.timezone)}")  # for times with an offset
            return _export(con, name, _window_filter(context, loaded, partitions), folder)

    compute: Callable[..., Any] = check_table if table else check_value
    with partitioned_checks_allowed():
        return dg.multi_asset_check(
            name=f"{key.to_python_identifier()}_{loaded.name}_checks",
            specs=list(specs.values()),
            can_subset=True,
            ins=None if table else {"rows": dg.AssetIn(key)},
            required_resource_keys={duckdb_resource} if name else None,
        )(compute)


def _address_or_name(table: str | Path | Sequence[str] | None) -> tuple[str | None, list[str]]:
    """Give the table's address, or else the parts of its name."""
    if isinstance(table, Path) or (isinstance(table, str) and _ADDRESS.search(table)):
        return str(table), []
    return None, table.split(".") if isinstance(table, str) else list(table or ())


def _batch_checks(contract: Contract) -> list[str]:
    """Name the checks that can run without a home: they need no history and no written files."""
    left_out = checks_of_writing(contract) | contract.history_checks
    return [name for name in contract.all_checks if name not in left_out]


def _warn_of_kept_rows(contract: Contract, result: Result) -> Result:
    """Warn of rows that would be quarantined or repaired, since the asset keeps them as they are."""
    check = contract.all_checks[result.name]
    bad_rows = result.before_repair or (check.quarantines and result.failing_rows)
    if not bad_rows:
        return result
    message = result.message.replace(" and are quarantined", "") + "; the asset still holds them as they were"
    return result.model_copy(
        update={"status": "warn" if result.status == "pass" else result.status, "message": message}
    )


def _as_checkable(value: Any, key: dg.AssetKey) -> "api.Data":
    import pandas as pd

    if isinstance(value, dict) and value and all(isinstance(each, pd.DataFrame) for each in value.values()):
        return pd.concat(list[pd.DataFrame](value.values()))  # several partitions
    if not (isinstance(value, str | Path) or hasattr(value, "columns") or hasattr(value, "collect")):
        raise UsageError(
            f"{key.to_user_string()} gave {type(value).__name__}, not a pandas DataFrame, a Polars or Arrow "
            "table, or a file's path. For a table in DuckDB, give contract_checks its name as `table`."
        )
    return cast("api.Data", value)


def _window_filter(
    context: dg.AssetCheckExecutionContext, contract: Contract, partitions: dg.PartitionsDefinition | None
) -> str:
    """Make SQL that picks the run's time window out of the table; without one, the whole table is judged."""
    op = context.op_execution_context
    has_window = op.has_partition_key or op.has_partition_key_range
    if not (
        has_window and contract.time_column and isinstance(partitions, dg.TimeWindowPartitionsDefinition)
    ):
        return "true"
    keys = op.partition_key_range
    start = partitions.time_window_for_partition_key(keys.start).start
    end = partitions.time_window_for_partition_key(keys.end).end

    def wall_clock(instant: datetime) -> str:
        return literal(instant.astimezone(ZoneInfo(contract.timezone)).replace(tzinfo=None))

    time = f"TRY_CAST({ident(contract.time_column)} AS TIMESTAMP)"
    # A row without a time is in no window, and would otherwise never be judged.
    return f"coalesce({time} >= {wall_clock(start)} AND {time} < {wall_clock(end)}, true)"


def _export(con: Connection, table: Sequence[str], where: str, folder: Path) -> Path:
    """Copy the table, so that the user's database is locked briefly and gets none of our working tables."""
    name = ".".join(map(ident, table))
    try:
        return write_parquet(con, f"FROM {name} WHERE {where}", folder / "table.parquet")
    except BAD_SQL as error:
        raise UsageError(f"Cannot read the table {name}: {first_line(error)}") from None

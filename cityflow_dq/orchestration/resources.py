"""A dataset's resources: one that configures DuckDB and Dask, and the IO manager that loads what is published."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_origin

import dagster as dg
from dagster_duckdb import DuckDBResource
from pydantic import Field

from cityflow_dq.engine.session import exact_columns
from cityflow_dq.errors import StoreError
from cityflow_dq.orchestration.failures import errors_as_failures
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    Connection,
    column_types,
    connect,
    connection_config,
    data_frame,
    ident,
    read_parquet,
)
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.state import StoredPartition


class CityFlowResource(dg.ConfigurableResource["CityFlowResource"]):
    """Where CityFlow DQ computes: a DuckDB connection and, optionally, a Dask cluster."""

    duckdb: DuckDBResource
    dask_address: str | None = Field(default=None, description="The address of a dask.distributed scheduler.")

    @contextmanager
    def connect(self, spill: Path) -> Iterator[Connection]:
        """Open a connection with the user's settings on top of ours."""
        config = {**connection_config(), "temp_directory": str(spill), **self.duckdb.connection_config}
        configured = DuckDBResource(database=self.duckdb.database, connection_config=config)
        with configured.get_connection() as con, con:  # the resource leaves it open after an error
            con.execute("SET enable_progress_bar = false")
            yield con


class CityFlowIOManager(dg.IOManager):
    """Gives a pandas DataFrame, or what the input's annotation asks for: Polars, Arrow, or a list of paths."""

    def __init__(self, keys: Keys, home: Home) -> None:
        self._keys, self._home = keys, home

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        raise StoreError("Only CityFlow DQ's own op publishes to its home.")

    def load_input(self, context: dg.InputContext) -> Any:
        with errors_as_failures(), self._home.explaining_errors():
            paths = self._paths(context, context.asset_key.path[-1])
            wanted = context.dagster_type.typing_type
            if (get_origin(wanted) or wanted) is list:
                return paths
            with connect() as con:
                return self._read(con, paths, wanted)

    def _read(self, con: Connection, paths: list[Path], wanted: Any) -> Any:
        scan = read_parquet(*paths)
        types = {
            name: of for name, of in column_types(con, scan).items() if not name.startswith(INTERNAL_PREFIX)
        }
        query = f"SELECT {', '.join(map(ident, types))} FROM {scan}"
        library = wanted.__module__.partition(".")[0]
        if library == "polars":
            return con.sql(query).pl().lazy() if wanted.__name__ == "LazyFrame" else con.sql(query).pl()
        if library == "pyarrow":
            return con.sql(query).to_arrow_table()
        return data_frame(con, query, exact_columns(self._keys.contract, types))

    def _paths(self, context: dg.InputContext, asset: str) -> list[Path]:
        """Find the files of the partitions that are asked for, or of every one in service."""
        home, contract, stored = self._home, self._keys.contract, self._home.state().partitions
        if not contract.store_rows:
            raise StoreError(f"{asset} cannot be loaded, since its contract has `store_rows: false`.")
        if asset not in contract.assets:  # a lookup
            partitions = [WHOLE_TABLE] if home.store.stat(layout.published_file(asset)) else []
        elif (asked := self._asked_for(context)) is None:
            partitions = [key for key, each in stored.items() if each.serving(asset)]
        else:
            refused = {key: why for key in asked if (why := _why_not_served(stored.get(key), asset))}
            if refused and not context.definition_metadata.get("allow_missing_partitions"):
                why = next(iter(refused.values()))
                alike = [key for key in refused if refused[key] == why]
                raise StoreError(f"{asset} cannot be loaded. {contract.grain.describe(alike)}: {why}.")
            partitions = [key for key in asked if key not in refused]
        if not partitions:
            raise StoreError(
                f"{asset} cannot be loaded, since nothing of it is published. Materialise it first."
            )
        return [home.store.file(layout.published_file(asset, partition)) for partition in partitions]

    def _asked_for(self, context: dg.InputContext) -> list[Partition] | None:
        """Give the partitions that the input needs, or None for all that are in service."""
        if not self._keys.partitions:
            return [WHOLE_TABLE]
        try:
            downstream = context.step_context.assets_def
        except dg.DagsterInvariantViolationError:  # loaded outside a run
            downstream = None
        if not context.has_asset_partitions or (downstream and not downstream.partitions_def):
            return None
        return [self._keys.partition(key) for key in context.asset_partition_keys]


def _why_not_served(stored: StoredPartition | None, asset: str) -> str | None:
    """Say why a partition may not be loaded. A blocked one is refused even if it has an earlier build."""
    if stored and stored.serving(asset) and not (stored.blocked_by and asset in stored.pointer.left_behind):
        return None
    if stored and stored.expired:
        return "expired by retain_days"
    if stored and stored.hold and stored.hold.withdrawn:
        return f"withdrawn by {stored.hold.by} ({stored.hold.reason})"
    return f"blocked by {', '.join(stored.blocked_by)}" if stored and stored.blocked_by else "not built yet"


def resources_for(
    keys: Keys, home: Home, duckdb: DuckDBResource | None = None, dask_address: str | None = None
) -> dict[str, object]:
    resource = (
        CityFlowResource(duckdb=duckdb, dask_address=dask_address) if duckdb else _default(dask_address)
    )
    return {keys.resource: resource, keys.io_manager: CityFlowIOManager(keys, home)}


@cache  # datasets without a prefix can be merged only if they share the very same resource
def _default(dask_address: str | None) -> CityFlowResource:
    """Compute in memory: the data is in Parquet files, and a database file would lock others out."""
    duckdb = DuckDBResource(database=":memory:", connection_config=connection_config())
    return CityFlowResource(duckdb=duckdb, dask_address=dask_address)

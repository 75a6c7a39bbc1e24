"""The resource that configures DuckDB and Dask."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from dagster import ConfigurableResource
from dagster_duckdb import DuckDBResource
from pydantic import Field

from cityflow_dq.orchestration.io_manager import CityFlowIOManager
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.sql import Connection, connection_config
from cityflow_dq.store.home import Home


class CityFlowResource(ConfigurableResource["CityFlowResource"]):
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

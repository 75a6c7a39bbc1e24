"""The resource on which a user sets how days are built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dagster import ConfigurableResource
from dagster_duckdb import DuckDBResource
from pydantic import Field

from cityflow_dq.sql import Connection, connection_config


class CityFlowResource(ConfigurableResource["CityFlowResource"]):
    """Where CityFlow DQ computes: a DuckDB connection and, optionally, a Dask cluster."""

    duckdb: DuckDBResource
    dask_address: str | None = Field(
        default=None, description="A dask.distributed scheduler whose workers share the home's file system."
    )

    @contextmanager
    def connect(self, spill: Path) -> Iterator[Connection]:
        """The user's settings go on top of ours."""
        config = {**connection_config(), "temp_directory": str(spill), **self.duckdb.connection_config}
        configured = DuckDBResource(database=self.duckdb.database, connection_config=config)
        with configured.get_connection() as con, con:  # the resource leaves it open after an error
            con.execute("SET enable_progress_bar = false")
            yield con


def cityflow_resource(
    duckdb: DuckDBResource | None = None, dask_address: str | None = None
) -> CityFlowResource:
    """By default in memory: the data is in Parquet files, and a database file would lock others out."""
    duckdb = duckdb or DuckDBResource(database=":memory:", connection_config=connection_config())
    return CityFlowResource(duckdb=duckdb, dask_address=dask_address)

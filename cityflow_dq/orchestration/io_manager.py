"""Load a dataset's published days into the assets that are downstream of it."""

from pathlib import Path
from typing import Any, get_origin

from dagster import DagsterInvariantViolationError, InputContext, IOManager, OutputContext

from cityflow_dq.days import name_days
from cityflow_dq.engine.session import exact_columns
from cityflow_dq.errors import StoreError
from cityflow_dq.orchestration.failures import errors_as_failures
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.results import Day
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, column_types, connect, data_frame, ident, literal
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index
from cityflow_dq.store.records import DayState


class CityFlowIOManager(IOManager):
    """Gives a pandas DataFrame, or what the input's annotation asks for: Polars, Arrow, or a list of paths."""

    def __init__(self, keys: Keys, home: Home) -> None:
        self._keys, self._home = keys, home

    def handle_output(self, context: OutputContext, obj: Any) -> None:
        raise StoreError("Only CityFlow DQ's own op publishes to its home.")

    def load_input(self, context: InputContext) -> Any:
        with errors_as_failures(), self._home.explaining_errors():
            paths = self._paths(context, context.asset_key.path[-1])
            wanted = context.dagster_type.typing_type
            if (get_origin(wanted) or wanted) is list:
                return paths
            with connect() as con:
                return self._read(con, paths, wanted)

    def _read(self, con: Connection, paths: list[Path], wanted: Any) -> Any:
        files = ", ".join(literal(str(path)) for path in paths)
        scan = f"read_parquet([{files}], union_by_name = true, hive_partitioning = false)"
        types = {
            name: of for name, of in column_types(con, scan).items() if not name.startswith(INTERNAL_PREFIX)
        }
        query, library = (
            f"SELECT {', '.join(map(ident, types))} FROM {scan}",
            wanted.__module__.partition(".")[0],
        )
        if library == "polars":
            return con.sql(query).pl().lazy() if wanted.__name__ == "LazyFrame" else con.sql(query).pl()
        if library == "pyarrow":
            return con.sql(query).to_arrow_table()
        return data_frame(con, query, exact_columns(self._keys.contract, types))

    def _paths(self, context: InputContext, asset: str) -> list[Path]:
        """Find the files of the days that are asked for, or of every day in service."""
        index = Index(self._home)
        if asset not in self._keys.contract.assets:  # a lookup
            days: list[Day] = [None] if self._home.table_file(asset).exists() else []
        elif (asked := self._days_asked_for(context)) is None:
            days = [day for day, state in index.states().items() if asset in state.files]
        else:
            states = index.states(asked)
            refused = {day: why for day in asked if (why := _why_not_served(states.get(day), asset))}
            if refused and not context.definition_metadata.get("allow_missing_partitions"):
                why = next(iter(refused.values()))
                alike = [day for day in refused if refused[day] == why]
                raise StoreError(f"{asset} cannot be loaded. {name_days(alike)}: {why}.")
            days = [day for day in asked if day not in refused]
        if not days:
            raise StoreError(
                f"{asset} cannot be loaded, since nothing of it is published. Materialise it first."
            )
        return [index.file_of(asset, day) for day in days]

    def _days_asked_for(self, context: InputContext) -> list[Day] | None:
        """Give None for an asset without partitions, for which Dagster asks for every day there could be."""
        if not self._keys.partitions:
            return [None]
        try:
            downstream = context.step_context.assets_def
        except DagsterInvariantViolationError:  # loaded outside a run
            downstream = None
        if not context.has_asset_partitions or (downstream and not downstream.partitions_def):
            return None
        return [self._keys.day(partition) for partition in context.asset_partition_keys]


def _why_not_served(state: DayState | None, asset: str) -> str | None:
    if state and asset in state.files and not (state.blocked_by and asset in state.left_behind):
        return None
    if state and state.rollback and state.rollback.withdrawn:
        return f"withdrawn by {state.rollback.by} ({state.rollback.reason})"
    return f"blocked by {', '.join(state.blocked_by)}" if state and state.blocked_by else "not built yet"

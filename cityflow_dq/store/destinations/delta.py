"""A folder of Delta tables, each of which changes by one commit for a day."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cityflow_dq.secrets import mask
from cityflow_dq.source.delta import condition, delta_uri, explaining_delta_errors, storage_options
from cityflow_dq.source.s3 import S3Path
from cityflow_dq.sql import Connection, ident
from cityflow_dq.store.destinations.base import DayTable, Destination, DestinationError

if TYPE_CHECKING:
    from deltalake import DeltaTable

_BATCH_ROWS = 50_000


class DeltaDestination(Destination):
    def __init__(self, address: str) -> None:
        self.address = delta_uri(address)
        self._task = f"publish to {mask(self.address)}"
        self._opened: dict[str, DeltaTable] = {}  # so that a table's log is not read anew for each day

    def _open(self, name: str) -> DeltaTable | None:
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        if name in self._opened:
            self._opened[name].update_incremental()
        else:
            with suppress(TableNotFoundError):
                options = storage_options(self.address)
                self._opened[name] = DeltaTable(f"{self.address}/{name}", storage_options=options)
        return self._opened.get(name)

    def table_ids(self, names: Collection[str]) -> dict[str, str]:
        with explaining_delta_errors(DestinationError, self._task):
            return {name: str(found.metadata().id) for name in names if (found := self._open(name))}

    def replace(self, con: Connection, tables: Sequence[DayTable]) -> None:
        with explaining_delta_errors(DestinationError, self._task):
            from deltalake import write_deltalake

            # No commit spans tables, so all are checked before any is changed.
            opened = [(table, self._open(table.name)) for table in tables]
            checked = [(table, found, self._columns(con, table, found)) for table, found in opened]
            for table, found, columns in checked:
                predicate = condition(table.key) or None
                if table.query:
                    rows = con.sql(f"SELECT {columns} FROM ({table.query})").to_arrow_reader(_BATCH_ROWS)
                    target = found or self._create(table, rows.schema)
                    write_deltalake(target, rows, mode="overwrite", predicate=predicate, schema_mode="merge")
                elif found:
                    found.delete(predicate)

    def _columns(self, con: Connection, table: DayTable, found: DeltaTable | None) -> str:
        """Check that the table is ours and takes the day's columns, and select those as it has them."""
        import pyarrow  # type: ignore[import-untyped]

        existing = {}
        if found:
            table.require_ours(found.metadata().description)
            empty = con.from_arrow(pyarrow.schema(found.schema().to_arrow()).empty_table())
            existing = dict(zip(empty.columns, map(str, empty.types), strict=True))
        elif self._has_files(table.name):
            table.require_ours(None)
        return ", ".join(
            f"{ident(name)}::{existing.get(there) or _delta_type(table.columns[name])} AS {ident(there)}"
            for name, there in table.fit(existing, _delta_type).items()
        )

    def _has_files(self, name: str) -> bool:
        """Whether a folder that is no Delta table holds anything but the start of one's log."""
        uri = f"{self.address}/{name}"
        if uri.startswith("s3://"):
            path = S3Path.of(uri)
            return bool(path.first_keys(path.key))
        return any(path.name != "_delta_log" for path in Path(uri).glob("*"))

    def _create(self, table: DayTable, schema: object) -> DeltaTable:
        """Commit the table before any of its files, so that a kill leaves nothing that looks like another's."""
        from deltalake import DeltaTable

        created = DeltaTable.create(
            f"{self.address}/{table.name}",
            schema,  # type: ignore[arg-type]
            mode="ignore",  # another dataset may just have made it
            partition_by=list(table.key),
            description=table.mark,
            storage_options=storage_options(self.address),
        )
        table.require_ours(created.metadata().description)
        return created


def _delta_type(portable: str) -> str:
    return "VARCHAR" if portable == "JSON" else portable

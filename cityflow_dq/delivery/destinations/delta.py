"""A folder of Delta tables, each of which changes by one commit for a partition."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cityflow_dq.delivery.destinations.base import (
    Chooser,
    Destination,
    DestinationError,
    Owner,
    fit_columns,
    is_shared,
    new_description,
)
from cityflow_dq.delivery.destinations.tables import PartitionTable
from cityflow_dq.secrets import mask
from cityflow_dq.source.delta import condition, delta_uri, explaining_delta_errors, storage_options
from cityflow_dq.source.folders import DELTA_LOG
from cityflow_dq.source.s3 import S3Path, open_store
from cityflow_dq.sql import Connection, ident, idents

if TYPE_CHECKING:
    from deltalake import DeltaTable

_BATCH_ROWS = 50_000  # sent at a time, which bounds the memory that a large partition needs


class DeltaDestination(Destination):
    def __init__(self, address: str) -> None:
        place, _, self.take_over = address.partition("?take_over=")
        self.address = delta_uri(place)
        self._task = f"publish to {mask(self.address)}"
        self._storage_options = storage_options(self.address)
        self._opened: dict[str, DeltaTable] = {}  # so that a table's log is not read anew for each partition
        self._options: dict[str, str] = {}  # those with which they were opened

    def _open(self, name: str) -> DeltaTable | None:
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        if (options := self._storage_options()) != self._options:  # temporary keys were renewed
            self._opened, self._options = {}, options
        if name in self._opened:
            self._opened[name].update_incremental()
        else:
            with suppress(TableNotFoundError):
                self._opened[name] = DeltaTable(f"{self.address}/{name}", storage_options=options)
        return self._opened.get(name)

    def _describe(self, names: Collection[str]) -> dict[str, tuple[str, str]]:
        with explaining_delta_errors(DestinationError, self._task):
            found = {name: table.metadata() for name in names if (table := self._open(name))}
        return {name: (str(each.id), each.description or "") for name, each in found.items()}

    def _write(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        with explaining_delta_errors(DestinationError, self._task):
            from deltalake import Field, write_deltalake
            from deltalake.schema import PrimitiveType

            # No commit spans tables, so all are checked before any is changed.
            opened = [(table, self._open(table.name)) for table in tables]
            checked = [(table, found, self._select(con, table, found, owner)) for table, found in opened]
            for table, found, query in checked:
                rows = query and con.sql(query).to_arrow_reader(_BATCH_ROWS)
                target = found or (rows and self._create(table, rows.schema, owner))
                if not target:  # no table, and no rows for one
                    continue
                description = target.metadata().description or ""
                if (claimed := self._claim(table, description, owner)) != description:
                    target.alter.set_table_description(claimed)
                # An hourly dataset may be the first to use the key `partition` in the shared table.
                for name in table.key.keys() - {field.name for field in target.schema().fields}:
                    target.alter.add_columns(Field(name, PrimitiveType("string")))
                predicate = condition(table.key) or None
                if rows:
                    write_deltalake(target, rows, mode="overwrite", predicate=predicate, schema_mode="merge")
                else:
                    target.delete(predicate)

    def _select(
        self, con: Connection, table: PartitionTable, found: DeltaTable | None, owner: Owner
    ) -> str | None:
        """Check that the table is ours and that the columns fit, and write a query that casts the rows to its types."""
        import pyarrow  # type: ignore[import-untyped]

        existing = {}
        if found:
            self._claim(table, found.metadata().description or "", owner)
            empty = con.from_arrow(pyarrow.schema(found.schema().to_arrow()).empty_table())
            existing = dict(zip(empty.columns, map(str, empty.types), strict=True))
        elif self._has_files(table.name):
            self._claim(table, "", owner)
        columns = ", ".join(
            f"{ident(name)}::{existing.get(there) or _delta_type(table.columns[name])} AS {ident(there)}"
            for name, there in fit_columns(table.name, table.columns, existing, _delta_type).items()
        )
        return table.query and f"SELECT {columns} FROM ({table.query})"

    def _has_files(self, name: str) -> bool:
        """Tell whether a folder that is no Delta table holds anything but the start of one's log."""
        uri = f"{self.address}/{name}"
        if uri.startswith("s3://"):
            path = S3Path.of(uri)
            return bool(path.first_keys(path.key))
        return any(path.name != DELTA_LOG for path in Path(uri).glob("*"))

    def _create(self, table: PartitionTable, schema: object, owner: Owner) -> DeltaTable:
        """Create the table before writing its files, so that a kill leaves none that look like another program's."""
        from deltalake import DeltaTable

        return DeltaTable.create(
            f"{self.address}/{table.name}",
            schema,  # type: ignore[arg-type]
            mode="ignore",  # another dataset may just have made it
            partition_by=table.divided_by,
            description=new_description(table, owner),
            storage_options=self._options,
        )

    def delete_rows(self, name: str, columns: Collection[str], choose: Chooser) -> None:
        with explaining_delta_errors(DestinationError, self._task):
            import pyarrow
            from deltalake import QueryBuilder

            if not (table := self._open(name)):
                return
            if names := [field.name for field in table.schema().fields if field.name.lower() in columns]:
                found = QueryBuilder().register("t", table).execute(f"SELECT DISTINCT {idents(names)} FROM t")
                if chosen := choose(pyarrow.table(found.read_all())):
                    table.delete(" OR ".join(f"({condition(values)})" for values in chosen))

    def purge(self, names: Collection[str], owner: Owner) -> None:
        with explaining_delta_errors(DestinationError, self._task):
            for name in self.table_ids(names, owner):
                table = self._opened[name]
                # A file that no log names was left by a kill, unless another dataset is still writing it.
                unnamed_hours = 1 if is_shared(table.metadata().description or "") else 0
                table.vacuum(0, dry_run=False, enforce_retention_duration=False)
                table.vacuum(unnamed_hours, dry_run=False, enforce_retention_duration=False, full=True)
                table.update_incremental()
                table.create_checkpoint()
                _delete_log_before(f"{self.address}/{name}/{DELTA_LOG}", f"{table.version():020}")


def _delete_log_before(log: str, first_kept: str) -> None:
    """Delete old log entries, which quote each file's least and greatest values. Their names start with a number."""
    if log.startswith("s3://"):
        store = open_store(log)
        store.delete([each["path"] for each in store.list().collect() if each["path"] < first_kept])
    else:
        for path in sorted(Path(log).glob("[0-9]*")):
            if path.name < first_kept:
                path.unlink()


def _delta_type(portable: str) -> str:
    return "VARCHAR" if portable == "JSON" else portable

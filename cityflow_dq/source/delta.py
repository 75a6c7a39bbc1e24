"""A Delta table at its current version, with a part for each of its partitions."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

import duckdb

from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import CityFlowError, SourceError, needs_extra
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.places import absolute
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import FetchedSource, Listing, file_stamp, write_stream
from cityflow_dq.source.database import session_zone, time_column
from cityflow_dq.source.folders import DELTA_LOG
from cityflow_dq.source.rows import Part
from cityflow_dq.source.s3 import AwsSettings, S3Path, s3_problem
from cityflow_dq.sql import Connection, ident, literal

if TYPE_CHECKING:
    from deltalake import DeltaTable

_UNMATCHABLE = ("binary", "float", "double")  # the engine cannot select these partitions one by one
_DELETION_VECTOR = ("deletion_vector.pathOrInlineDv", "deletion_vector.offset")
_HIDDEN_ROWS = "deletion_vector.cardinality"


def delta_uri(address: str) -> str:
    """Turn `delta://PATH` or `delta+s3://...` into what deltalake opens."""
    uri = address.removeprefix("delta://").removeprefix("delta+").rstrip("/")
    return uri if "://" in uri else str(absolute(uri))


def storage_options(uri: str) -> Callable[[], dict[str, str]]:
    """Make a function that gives deltalake's options. When temporary keys change them, reopen the table."""
    settings = cache(AwsSettings)
    return lambda: settings().options() if uri.startswith("s3://") else {}


@contextmanager
def explaining_delta_errors(kind: type[CityFlowError], task: str) -> Iterator[None]:
    with needs_extra("delta", "Using a Delta table"):
        import deltalake  # noqa: F401
        import pyarrow  # type: ignore[import-untyped]  # noqa: F401
    try:
        yield
    except (CityFlowError, duckdb.IOException, duckdb.OutOfMemoryException):
        raise
    except Exception as error:  # deltalake raises many of its errors as a plain Exception
        raise kind(f"Cannot {task}: {s3_problem(error)}.") from None


def condition(values: Mapping[str, object]) -> str:
    """Write the predicate for the rows that have these values."""
    tests = [
        f"{ident(name)} IS NULL" if value is None else f"{ident(name)} = {_delta_literal(value)}"
        for name, value in values.items()
    ]
    return " AND ".join(tests)


def _delta_literal(value: object) -> str:
    if isinstance(value, bool):
        return literal(value)
    text = literal(f"{value:f}" if isinstance(value, Decimal) else str(value))
    if isinstance(value, datetime):  # plain text would be read in nanoseconds, which end in the year 2262
        zone = 'Some("UTC")' if value.tzinfo else "None"
        return f"arrow_cast({text}, 'Timestamp(Microsecond, {zone})')"
    return text


class DeltaSource(FetchedSource):
    """A part's version comes from the table's log, so no data is read to see what has changed."""

    is_table = True

    def __init__(self, address: str, layout: Layout) -> None:
        self._uri, self._layout = delta_uri(address), layout
        super().__init__(mask(self._uri))
        self._task = f"read the Delta table {self.label}"
        self._storage_options = storage_options(self._uri)
        self._partitions: dict[str, dict[str, object]] = {}  # by the part's name
        self._row_counts: dict[str, int] = {}  # by the part's name, where the log has them

    def _open(self, version: int | None = None) -> DeltaTable:
        from deltalake import DeltaTable

        return DeltaTable(self._uri, version, self._storage_options())

    def change_token(self) -> str:
        """Look only at the end of the log, since opening the table would list all its files."""
        if not self._uri.startswith("s3://"):
            return file_stamp(Path(self._uri, DELTA_LOG))
        log = S3Path.of(f"{self._uri}/{DELTA_LOG}")
        checkpoint = json.loads(log.read_if_there(f"{log.key}/_last_checkpoint") or "{}").get("version", 0)
        return fingerprint(log.objects(log.key, after=f"{log.key}/{checkpoint:020}"))

    def first_day(self) -> date | None:
        with explaining_delta_errors(SourceError, self._task):
            table = self._open()
            column = time_column(_column_types(table), self._layout)
            files = _files(table, f"min.{column}", f"partition.{column}")
        times = [time for file in files for name, time in file.items() if time and name != "path"]
        if not isinstance(earliest := min(times, default=None), datetime):
            return earliest
        if not earliest.tzinfo and (zone := self._layout.reading.timezone):
            earliest = earliest.replace(tzinfo=ZoneInfo(zone))
        if earliest.tzinfo:
            with suppress(OverflowError):
                earliest = earliest.astimezone(ZoneInfo(session_zone(self._layout)))
        return earliest.date()

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        with explaining_delta_errors(SourceError, self._task):
            self._opened_with, self._table = self._storage_options(), self._open()
            types = _column_types(self._table)
            columns = [
                name for name in self._table.metadata().partition_columns if types[name] not in _UNMATCHABLE
            ]
            values = [f"partition.{name}" for name in columns]
            files = _files(self._table, "num_records", _HIDDEN_ROWS, *_DELETION_VECTOR, *values)
        by_part = defaultdict[str, list[dict[str, Any]]](list)
        for file in files:
            partition = {name: file[value] for name, value in zip(columns, values, strict=True)}
            self._partitions[name := self._name(partition)] = partition
            by_part[name].append(file)
        names, schema = sorted(by_part) or [self._name({})], self._table.schema().to_json()
        self.versions = {  # the None keeps these equal to the versions that homes have stored
            name: fingerprint(name, (schema, None), sorted(map(_file_id, by_part[name]))) for name in names
        }
        self._row_counts = {
            name: sum(file["num_records"] - (file.get(_HIDDEN_ROWS) or 0) for file in by_part[name])
            for name in names
            if all(file.get("num_records") is not None for file in by_part[name])
        }
        parts = [Part(name, Path(self.label)) for name in names]
        return Listing(parts, notes=[] if files else [f"The table {self.label} has no rows."])

    def _name(self, partition: Mapping[str, object]) -> str:
        return Path(self._uri).name + "".join(
            f"[{column}]" if value is None else f"[{column} {quote(str(value), safe=' :')}]"
            for column, value in partition.items()
        )

    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        with explaining_delta_errors(SourceError, self._task):
            from deltalake import QueryBuilder

            if (options := self._storage_options()) != self._opened_with:
                self._opened_with, self._table = options, self._open(version=self._table.version())
            types, partitioned_by = _column_types(self._table), self._table.metadata().partition_columns
            # The protocol says that an empty partition value is a null, but the engine keeps the two apart.
            tests = [
                f"({ident(name)} IS NULL OR {ident(name)} = '')"
                if value is None and types[name] == "string"
                else condition({name: value})
                for name, value in self._partitions.get(part.name, {}).items()
            ]
            # One stream keeps the rows in the order of the files, so that `source_row` is repeatable.
            engine = QueryBuilder({"datafusion.execution.target_partitions": "1"}).register("t", self._table)
            rows = engine.execute(f"SELECT * FROM t WHERE {' AND '.join(tests) or 'true'}")
            values = ", ".join(
                f"{_partition_value(name, types[name])} AS {ident(name)}" for name in partitioned_by
            )
            count = write_stream(con, rows, f"* REPLACE ({values})" if values else "*", file)
        if count != (logged := self._row_counts.get(part.name, count)):
            raise SourceError(
                f"Cannot {self._task}: its log counts {logged:,} rows in {part.name}, but its files gave {count:,}. "
                "Repair or rewrite the table."
            )


def _column_types(table: DeltaTable) -> dict[str, str]:
    return {field.name: str(field.type.type) for field in table.schema().fields}


def _files(table: DeltaTable, *wanted: str) -> list[dict[str, Any]]:
    """List the table's files with only the wanted details. Some statistics are beyond the range of Python's dates."""
    import pyarrow

    files = pyarrow.table(table.get_add_actions(flatten=False)).flatten()
    return list(files.select([name for name in ("path", *wanted) if name in files.column_names]).to_pylist())


def _file_id(file: Mapping[str, object]) -> str:
    """Identify a file's rows. A deletion vector hides some of them and leaves the path as it was."""
    return " ".join(str(file[name]) for name in ("path", *_DELETION_VECTOR) if file.get(name) is not None)


def _partition_value(name: str, of: str) -> str:
    """Select a partition column as the protocol defines it: empty is null, and binary is unescaped."""
    column = ident(name)
    if of != "binary":
        return f"nullif({column}, '')" if of == "string" else column
    text = f"try(decode({column}))"
    is_escaped = rf"regexp_full_match({text}, '(\\u00[0-9a-fA-F]{{2}})+')"
    return rf"if({is_escaped}, unhex(replace({text}, '\u00', '')), nullif({column}, ''::BLOB))"

"""A Delta table at its current version, with a part for each of its partitions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from urllib.parse import quote

import duckdb

from cityflow_dq.errors import CityFlowError, SourceError
from cityflow_dq.extras import needs_extra
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import FetchedSource, Listing, stage
from cityflow_dq.source.rows import Part
from cityflow_dq.source.s3 import aws_options, s3_problem
from cityflow_dq.sql import Connection, ident, literal

_PARTITION = "partition."  # before a column's name in the list of a table's files


def delta_uri(address: str) -> str:
    """Turn `delta://PATH` or `delta+s3://...` into what deltalake opens."""
    uri = address.removeprefix("delta://").removeprefix("delta+").rstrip("/")
    return uri if "://" in uri else str(Path(uri).expanduser().absolute())


def storage_options(uri: str) -> dict[str, str]:
    return aws_options() | {"max_retries": "3"} if uri.startswith("s3://") else {}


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
        f"{ident(name)} IS NULL" if value is None else f"{ident(name)} = {literal(str(value))}"
        for name, value in values.items()
    ]
    return " AND ".join(tests)


class DeltaSource(FetchedSource):
    """A part's version comes from the table's log, so no data is read to see what has changed."""

    is_table = True

    def __init__(self, address: str) -> None:
        self._uri = delta_uri(address)
        super().__init__(mask(self._uri))
        self._partitions: dict[str, dict[str, object]] = {}  # by the part's name

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        with explaining_delta_errors(SourceError, f"read the Delta table {self.label}"):
            import pyarrow
            from deltalake import DeltaTable

            self._table = table = DeltaTable(self._uri, storage_options=storage_options(self._uri))
            files = pyarrow.table(table.get_add_actions(flatten=True)).to_pylist()
        paths, columns = defaultdict[str, list[str]](list), table.metadata().partition_columns
        for file in files:
            values = {column: file[_PARTITION + column] for column in columns}
            self._partitions[name := self._name(values)] = values
            paths[name].append(file["path"])
        # A deletion vector removes rows and leaves the list of files as it was.
        hides_rows = "deletionVectors" in (table.protocol().reader_features or ())
        shape = table.schema().to_json(), table.version() if hides_rows else None
        names = sorted(paths) or [self._name({})]
        self.versions = {name: fingerprint(name, shape, sorted(paths[name])) for name in names}
        parts = [Part(name, Path(self.label)) for name in names]
        return Listing(parts, notes=[] if files else [f"The table {self.label} has no rows."])

    def _name(self, partition: Mapping[str, object]) -> str:
        return Path(self._uri).name + "".join(
            f"[{column}]" if value is None else f"[{column} {quote(str(value), safe=' :')}]"
            for column, value in partition.items()
        )

    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        with explaining_delta_errors(SourceError, f"read the Delta table {self.label}"):
            from deltalake import QueryBuilder

            # One stream keeps the rows in the order of the files, so that `source_row` is repeatable.
            engine = QueryBuilder({"datafusion.execution.target_partitions": "1"}).register("t", self._table)
            rows = engine.execute(
                f"SELECT * FROM t WHERE {condition(self._partitions.get(part.name, {})) or 'true'}"
            )
            stage(con, rows, "*", file)

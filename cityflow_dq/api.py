"""Validate a DataFrame, files or a source from Python, storing nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from cityflow_dq import sql
from cityflow_dq.contract import Contract, builtin, load_contract
from cityflow_dq.contract.columns import SOURCE_DAY, Layout
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.engine.batch import Batch, judge_batch
from cityflow_dq.engine.evaluate import NO_FAILED_CELLS
from cityflow_dq.engine.lookup import LookupTable, conform_lookup
from cityflow_dq.engine.repair import NO_REPAIRS
from cityflow_dq.engine.session import exact_columns
from cityflow_dq.errors import SchemaError, SourceError, UsageError
from cityflow_dq.partitions import Grain
from cityflow_dq.pipeline.dataset import given_lookups
from cityflow_dq.places import absolute, anchored, is_url
from cityflow_dq.results import Report, Result
from cityflow_dq.secrets import expand, mask
from cityflow_dq.source.base import FileRules, Source
from cityflow_dq.source.database import DatabaseSource
from cityflow_dq.source.place import open_database, open_lookup, open_source
from cityflow_dq.source.read import read_file, read_frame
from cityflow_dq.source.rows import Part, Rows

if TYPE_CHECKING:
    import pandas as pd

_ADDRESS = re.compile(r"[\w+]+://|\$\{")

Frame: TypeAlias = "pd.DataFrame | ArrowStream"
Data: TypeAlias = "Frame | str | Path | Sequence[str | Path]"
Lookups: TypeAlias = "Mapping[str, Frame | str | Path]"


class ArrowStream(Protocol):
    """A Polars DataFrame, an Arrow table, or any other table that can be read as Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


@dataclass(frozen=True)
class Validation:
    """The results, and the rows. `source_row` is a row's position in what was given, counted from 1.

    `clean` and `quarantine` are pandas DataFrames, and keep the index of one that was given.
    """

    report: Report
    clean: pd.DataFrame
    quarantine: pd.DataFrame  # with `failed_checks`
    failed_cells: pd.DataFrame
    repairs: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether no blocking check failed or lacked its lookup. Warnings pass."""
        return self.report.status == "passed"

    @property
    def results(self) -> list[Result]:
        return self.report.results


def validate(data: Data, contract: str | Path | Contract, *, lookups: Lookups | None = None) -> Validation:
    """Judge a pandas, Polars or Arrow table, files, folders or a source's address as one batch.

    Raises SchemaError, which carries the report, when the data is unreadable or lacks required columns.
    """
    import pandas as pd

    loaded = load_contract(contract)
    with judged(data, loaded, lookups) as (con, batch):
        if (schema := batch.report.result(builtin.SCHEMA)).status == "fail":
            raise SchemaError(schema.message, batch.report)

        def frame(query: str, then_by: str = "") -> pd.DataFrame:
            types = sql.column_types(con, f"({query})")
            hidden = [SOURCE_DAY] if loaded.layout.day_copy else []
            shown = [
                name for name in types if name not in hidden and not name.startswith(sql.INTERNAL_PREFIX)
            ]
            ordered = f"SELECT {sql.idents(shown)} FROM ({query}) ORDER BY {sql.POSITION}{then_by}"
            return sql.data_frame(con, ordered, exact_columns(loaded, {name: types[name] for name in shown}))

        def rows(asset: str) -> pd.DataFrame:
            found = frame(f"FROM {outputs.tables[asset]}" if outputs else sql.no_rows(batch.columns[asset]))
            return _with_index_of(data, found) if isinstance(data, pd.DataFrame) else found

        outputs = batch.evaluation
        cells = outputs.failed_cells if outputs else NO_FAILED_CELLS
        return Validation(
            batch.report,
            clean=rows(loaded.clean),
            quarantine=rows(loaded.quarantine),
            failed_cells=frame(cells, ", check_round, check_name, column_name"),
            repairs=frame((outputs and outputs.repairs) or NO_REPAIRS, ", column_name"),
        )


def _with_index_of(given: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Give the rows the caller's index. A level that is also a column loses its name, which would be ambiguous."""
    index = given.index.take(rows[sql.SOURCE_ROW].to_numpy("int64") - 1)
    return rows.set_axis(index.set_names([None if name in rows else name for name in index.names]))


def check(data: Data, contract: str | Path | Contract, *, lookups: Lookups | None = None) -> Report:
    """Return only the report, in bounded memory. A schema problem is a failed result in it, not an error."""
    with judged(data, load_contract(contract), lookups) as (_, batch):
        return batch.report


@contextmanager
def judged(data: Data, contract: Contract, lookups: Lookups | None) -> Iterator[tuple[sql.Connection, Batch]]:
    """Read and judge the data. The batch's tables can be queried until the `with` block ends."""
    with sql.scratch_connection() as (con, scratch):
        notes: list[str] = []
        if isinstance(data, str | Path | Sequence):
            places = _places([data] if isinstance(data, str | Path) else data)
            read = list(_read_places(con, places, contract, lookups or {}, scratch, notes))
            beside: str | None = anchored(places[0])
        else:
            read, beside = [_frame(con, data, contract.layout, scratch)], None
        tables = _lookups(con, contract, lookups or {}, beside, scratch, notes)
        batch = judge_batch(con, contract, read, tables)
        batch.report.notes += notes
        for result in batch.report.with_status("not_evaluated"):
            if result.blocks and result.name in contract.checks:  # with its lookup it might have failed
                batch.report.status = "blocked"
                batch.report.reasons.append(f"{result.name}: {result.message}")
        yield con, batch


def _frame(con: sql.Connection, frame: Frame, layout: Layout, scratch: Path) -> tuple[Part, Rows]:
    import pandas as pd

    is_lazy = hasattr(frame, "collect_schema")  # as Polars has it
    if not (isinstance(frame, pd.DataFrame) or hasattr(frame, "__arrow_c_stream__") or is_lazy):
        raise _not_data(frame)
    return Part("DataFrame", Path()), read_frame(con, frame, layout, scratch)


def _not_data(given: object) -> UsageError:
    return UsageError(
        f"Give a DataFrame, an Arrow table or the path of a file or folder, not a {type(given).__name__}."
    )


def _places(given: Sequence[str | Path]) -> list[Path | str]:
    """List each file, folder and address once. Addresses stay text."""
    if wrong := [place for place in given if not isinstance(place, str | Path)]:
        raise _not_data(wrong[0])
    if not given:
        raise SourceError("Give at least one file.")
    places = [place if isinstance(place, str) and _ADDRESS.match(place) else Path(place) for place in given]
    paths = {absolute(place).resolve(): place for place in places if isinstance(place, Path)}
    if missing := [place for path, place in paths.items() if not (path.is_file() or path.is_dir())]:
        raise SourceError(f"{mask(str(missing[0]))} is not there.")
    outermost = [place for path, place in paths.items() if not paths.keys() & path.parents]
    return [*outermost, *dict.fromkeys(place for place in places if isinstance(place, str))]


def _open(place: Path | str, contract: Contract, lookups: Lookups, scratch: Path) -> Source:
    """Open a folder or an address as a source."""
    if isinstance(place, str) and (database := open_database(expand(place))):
        return DatabaseSource(database, replace(contract.layout, grain=Grain("table")))  # read in one query
    exclude = [each for each in lookups.values() if isinstance(each, str | Path)]
    cache = (Path(DEFAULT_HOME) if isinstance(place, Path) else scratch) / "cache"
    return open_source(anchored(place), contract, cache, exclude=exclude)


def _read_places(
    con: sql.Connection,
    places: list[Path | str],
    contract: Contract,
    lookups: Lookups,
    scratch: Path,
    notes: list[str],
) -> Iterator[tuple[Part, Rows]]:
    """Read each file, and each other place as a source. Files that share a name are known by their paths."""
    are_names_distinct = len({Path(place).name for place in places}) == len(places)
    for place in places:
        label = place.as_posix() if isinstance(place, Path) else mask(place).partition("?")[0]
        if isinstance(place, Path) and (path := absolute(place)).is_file():
            file = replace(
                FileRules(contract.layout).part(path.name, path),
                name=place.name if are_names_distinct else label,
            )
            yield file, read_file(con, file, contract.layout, scratch)
            continue
        source = _open(place, contract, lookups, scratch)
        listing = source.listing()
        if source.is_remote and not listing.files:
            raise SourceError(f"{label} stands for many files. Give the address of one.")
        if listing.conflicts:
            raise SourceError(next(iter(listing.conflicts.values())))
        notes += listing.notes
        for part in listing.files:
            file = replace(part, name=f"{label}/{part.name}") if places[1:] else part
            yield file, source.read(con, part if source.is_table else file, contract.layout, scratch)


def _lookups(
    con: sql.Connection,
    contract: Contract,
    given: Lookups,
    beside: str | None,
    scratch: Path,
    notes: list[str],
) -> dict[str, LookupTable]:
    """Read the lookups. One that was not given, and cannot be read without a download, is left out."""
    places = given_lookups(
        contract, {name: at if isinstance(at, str | Path) else name for name, at in given.items()}
    )
    tables = {}
    for name in contract.lookups:
        if (table := given.get(name)) is not None and not isinstance(table, str | Path):
            read = [_frame(con, table, contract.lookup_layout(name), scratch)]
            tables[name] = conform_lookup(con, name, read, scratch)
            continue
        try:
            found = open_lookup(name, contract, places.get(name), beside, None, download=False)
            read = found.read(con, scratch)
        except SourceError as error:
            if name in given:
                raise
            if (place := contract.lookups[name].place) and not is_url(place):
                notes.append(str(error))
        else:
            tables[name] = conform_lookup(con, name, read, scratch)
    return tables

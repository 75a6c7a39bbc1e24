"""Validate a DataFrame or files from Python, storing nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from cityflow_dq.contract import Contract, builtin, load_contract
from cityflow_dq.contract.columns import SOURCE_DAY, Layout
from cityflow_dq.engine.batch import Batch, judge_batch
from cityflow_dq.engine.lookup import LookupTable, conform_lookup
from cityflow_dq.engine.repair import NO_REPAIRS
from cityflow_dq.engine.session import exact_columns
from cityflow_dq.engine.split import NO_FAILED_CELLS
from cityflow_dq.errors import SchemaError, SourceError, UsageError
from cityflow_dq.pipeline.dataset import given_lookups
from cityflow_dq.results import Report, Result
from cityflow_dq.source.lookups import read_lookup_parts
from cityflow_dq.source.names import source_file
from cityflow_dq.source.read import read_file, read_frame
from cityflow_dq.source.rows import Part, Rows
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    POSITION,
    SOURCE_ROW,
    Connection,
    column_types,
    data_frame,
    idents,
    no_rows,
    scratch_connection,
)

if TYPE_CHECKING:
    import pandas as pd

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
        """Whether no blocking check failed. Warnings pass."""
        return self.report.status == "passed"

    @property
    def results(self) -> list[Result]:
        return self.report.results


def validate(data: Data, contract: str | Path | Contract, *, lookups: Lookups | None = None) -> Validation:
    """Judge a pandas, Polars or Arrow table, a file or several files as one batch.

    Raises SchemaError, which carries the report, when the data is unreadable or lacks required columns.
    """
    import pandas as pd

    loaded = load_contract(contract)
    with judged(data, loaded, lookups) as (con, batch):
        if (schema := batch.report.result(builtin.SCHEMA)).status == "fail":
            raise SchemaError(schema.message, batch.report)

        def frame(query: str, then_by: str = "") -> pd.DataFrame:
            types = column_types(con, f"({query})")
            hidden = [SOURCE_DAY] if loaded.layout.day_copy else []
            shown = [name for name in types if name not in hidden and not name.startswith(INTERNAL_PREFIX)]
            ordered = f"SELECT {idents(shown)} FROM ({query}) ORDER BY {POSITION}{then_by}"
            return data_frame(con, ordered, exact_columns(loaded, {name: types[name] for name in shown}))

        def rows(asset: str) -> pd.DataFrame:
            found = frame(f"FROM {outputs.tables[asset]}" if outputs else no_rows(batch.columns[asset]))
            return _with_index_of(data, found) if isinstance(data, pd.DataFrame) else found

        outputs = batch.evaluation
        cells = outputs.failed_cells if outputs else NO_FAILED_CELLS
        return Validation(
            batch.report,
            clean=rows(loaded.clean),
            quarantine=rows(loaded.quarantine),
            failed_cells=frame(cells, ", check_round, check_name, column_name"),
            repairs=frame((outputs and outputs.split.repairs) or NO_REPAIRS, ", column_name"),
        )


def _with_index_of(given: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """An index that is also a column loses its name, which pandas would find ambiguous."""
    index = given.index.take(rows[SOURCE_ROW].to_numpy("int64") - 1)
    return rows.set_axis(index.set_names([None if name in rows else name for name in index.names]))


def check(data: Data, contract: str | Path | Contract, *, lookups: Lookups | None = None) -> Report:
    """Only the report, in bounded memory. A schema problem is a failed result in it, not an error."""
    with judged(data, load_contract(contract), lookups) as (_, batch):
        return batch.report


@contextmanager
def judged(data: Data, contract: Contract, lookups: Lookups | None) -> Iterator[tuple[Connection, Batch]]:
    with scratch_connection() as (con, scratch):
        if isinstance(data, str | Path | Sequence):
            files = _files([data] if isinstance(data, str | Path) else data)
            read = [(file, read_file(con, file, contract.layout, scratch)) for file in files]
            beside = str(files[0].path)
        else:
            read, beside = [_frame(con, data, contract.layout, scratch)], None
        yield con, judge_batch(con, contract, read, _lookups(con, contract, lookups or {}, beside, scratch))


def _frame(con: Connection, frame: Frame, layout: Layout, scratch: Path) -> tuple[Part, Rows]:
    import pandas as pd

    is_lazy = hasattr(frame, "collect_schema")  # as Polars has it
    if not (isinstance(frame, pd.DataFrame) or hasattr(frame, "__arrow_c_stream__") or is_lazy):
        raise _not_data(frame)
    return Part("DataFrame", Path()), read_frame(con, frame, layout, scratch)


def _not_data(given: object) -> UsageError:
    return UsageError(
        f"Give a DataFrame, an Arrow table or the path of a file, not a {type(given).__name__}."
    )


def _files(places: Sequence[str | Path]) -> list[Part]:
    """Each file once, by its name, or by its path where two share a name."""
    if wrong := [place for place in places if not isinstance(place, str | Path)]:
        raise _not_data(wrong[0])
    paths = list({Path(place).expanduser().resolve(): Path(place) for place in places}.items())
    if not paths:
        raise SourceError("Give at least one file.")
    for path, given in paths:
        if not path.is_file():
            kind = "a folder: give the files in it" if path.is_dir() else "not there"
            raise SourceError(f"{given} is {kind}.")
    distinct = len({given.name for _, given in paths}) == len(paths)
    return [
        replace(source_file(given.expanduser().absolute()), name=given.name if distinct else given.as_posix())
        for _, given in paths
    ]


def _lookups(
    con: Connection, contract: Contract, given: Lookups, beside: str | None, scratch: Path
) -> dict[str, LookupTable]:
    """It downloads nothing, so a lookup that is neither given nor at hand is left out."""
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
            read = read_lookup_parts(
                con, name, contract, places.get(name), beside, None, scratch, download=False
            )
        except SourceError:
            if name in given:
                raise
        else:
            tables[name] = conform_lookup(con, name, read, scratch)
    return tables

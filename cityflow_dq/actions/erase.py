"""Erase the rows that have one value in one column, and keep them out from then on."""

from collections.abc import Iterator
from datetime import UTC, datetime

from cityflow_dq.actions.common import require_reason
from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.erasure import finish_erasures
from cityflow_dq.pipeline.erasure.search import Search
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.privacy import without_words
from cityflow_dq.results import Record, ShownPartition
from cityflow_dq.sql import Connection, literal, read_parquet, scalar, scratch_connection
from cityflow_dq.store import layout
from cityflow_dq.store.erased import digest, spelling_sql
from cityflow_dq.store.records import Change, Erasure
from cityflow_dq.store.state import State
from cityflow_dq.store.workspace import Workspace
from cityflow_dq.wording import counted

_SHORTEST_TELLING = 4  # characters; a shorter value turns up in any text by chance


class Erased(Record):
    """What an erasure removed, or would remove."""

    column: str
    dry_run: bool
    rows: int  # in each partition, of the build that had most
    strays: int
    builds: int
    partitions: list[ShownPartition]
    notes: list[str]
    out_of_reach: list[str]


def erase(
    dataset: Dataset, column: str, value: str, reason: str, by: str, *, dry_run: bool = False
) -> Erased:
    """Remove the matching rows, and all values taken from them, from the home. Its destination follows the log."""
    reason, home = require_reason(reason), open_home(dataset)
    if not (home.exists and home.state().catalog):
        raise UsageError(f"{home} holds no data yet, so there is nothing to erase. Check --home.")
    with home.explaining_errors(), scratch_connection() as (con, _):
        column, duckdb_type = _find_column(dataset, column)
        values = _spellings(con, column, duckdb_type, value)
        declared = dataset.contract.columns.get(column)

        def request(state: State) -> Change:
            erasure = Erasure(
                column=column,
                aliases=declared.aliases if declared else [],
                salt=state.salt,
                digests=[digest(state.salt, each) for each in values],
                reason=without_words(reason, values),
                by=without_words(by, values),
                at=datetime.now(UTC),
            )
            return Change(at=erasure.at, erasures=[erasure])

        search = None
        if not dry_run:
            with Workspace(home) as workspace:
                home.commit(request)
                search = finish_erasures(dataset, workspace, values)
        state = home.last_state
        search = search or Search(con, dataset, state, request(state).erasures, values)
        rows: dict[str, int] = {}
        for found in (affected := [each for each in search.builds.values() if each.positions]):
            rows[found.build.partition] = max(rows.get(found.build.partition, 0), len(found.positions))
        return Erased(
            column=column,
            dry_run=dry_run,
            rows=sum(rows.values()),
            strays=sum(map(len, search.strays.values())),
            builds=len(affected),
            partitions=sorted(rows),
            notes=list(_notes(search)),
            out_of_reach=[*_other_holders(con, dataset, state, values), *_beyond_the_home(dataset, state)],
        )


def _find_column(dataset: Dataset, typed: str) -> tuple[str, str]:
    """Give the name and the type of a column that the source has, declared or not."""
    contract, catalog = dataset.contract, dataset.home.catalog
    types = dict(catalog.unknown_columns if catalog else {})
    types |= {name: column.duckdb_type for name, column in contract.columns.items()}
    if name := {name.lower(): name for name in types}.get(typed.lower()):
        return name, types[name].removesuffix("[]")
    if typed in contract.derived:
        raise UsageError(f"{typed} is a derived column. Erase by a column that the source has.")
    raise UsageError(
        f"{contract.name} has no column of that name{did_you_mean(typed, types)}. It has: {', '.join(types)}."
    )


def _spellings(con: Connection, column: str, duckdb_type: str, value: str) -> set[str]:
    """Give the value as it was typed, which an unreadable cell may hold, and as its column's type writes it."""
    if not (value := value.strip()):
        raise UsageError(f"The value is empty. Give the {column} whose rows are to be erased.")
    text = literal(value)
    converted = f"TRY_CAST({text} AS {duckdb_type})"
    # A conversion may round, and 7.4 must not erase the rows of 7.
    is_rounded = f"TRY_CAST({converted}::VARCHAR AS DOUBLE) != TRY_CAST({text} AS DOUBLE)"
    return {
        value,
        scalar(con, f"SELECT if({is_rounded}, NULL, {spelling_sql(converted, duckdb_type)})") or value,
    }


def _notes(search: Search) -> Iterator[str]:
    for name, count in search.look_alikes.items():
        how = "in other capitals" if name.lower() in search.columns else f"in the column {name}"
        yield f"The value is also in {counted(count, 'other row')}, {how}. Erase those separately if they must go."
    if unknown := sum(not found.is_certain for found in search.builds.values()):
        yield f"All samples and quoted values go from {counted(unknown, 'build')} with no stored rows to search."
    if damaged := sum(len(found.damaged) for found in search.builds.values()):
        yield f"What cannot be searched is deleted: {counted(damaged, 'damaged table')}. A run builds them again."


def _other_holders(con: Connection, dataset: Dataset, state: State, values: set[str]) -> Iterator[str]:
    """Name what in the home has the value, and is not the product's to change."""
    home, telling = dataset.home, [value for value in values if len(value) >= _SHORTEST_TELLING]
    for name, path in published_lookups(dataset).items() if telling else ():
        cells = "[*COLUMNS(*)]"
        rows = f"(SELECT COLUMNS(*)::VARCHAR FROM {read_parquet(path)})"
        if scalar(con, f"SELECT count(*) FROM {rows} WHERE list_has_any({cells}, {literal(telling)})"):
            yield f"the lookup {name}, which has the value: remove it from the lookup's source, and run again"
    texts = {
        "the change log, where a file's name or someone's reason has the value": state.model_dump_json(),
        "the stored contracts, which have the value": b"".join(
            home.store.get(key) or b"" for key in home.store.keys(layout.CONTRACTS)
        ).decode(),
    }
    yield from (place for place, text in texts.items() if without_words(text, telling) != text)


def _beyond_the_home(dataset: Dataset, state: State) -> Iterator[str]:
    yield "the source"
    yield "backups and copies of the home, and exported sheets and reports"
    yield "alerts already sent and Dagster's records, which have numbers and codes, and rows from earlier versions"
    if not dataset.home.is_folder:
        yield "old versions of objects, if the bucket keeps them, and downloads on other machines"
    if dataset.publish_to and any(stored.expired for stored in state.partitions.values()):
        yield "the destination's summaries and results of expired partitions, unless the column itself groups them"
    if dataset.project_file:
        yield "the project's other datasets: erase in each, with --dataset"

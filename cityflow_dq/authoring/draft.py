"""Draft a commented contract from files, with types that lose none of their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cityflow_dq import sql
from cityflow_dq.authoring.partitioning import WEEKDAYS, Partitioning, propose_partitioning
from cityflow_dq.authoring.sample import Sample, words
from cityflow_dq.authoring.suggest import MAX_COLUMNS, Suggester
from cityflow_dq.authoring.tables import Table
from cityflow_dq.authoring.writing import contract_text
from cityflow_dq.contract import Column
from cityflow_dq.contract.columns import Layout
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.errors import SourceError
from cityflow_dq.places import is_url
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import FetchedSource, FileRules
from cityflow_dq.source.infer import infer_layout
from cityflow_dq.source.place import open_place
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part

HEADING = """\
A draft, from {rows:,} rows of {origin}. Read each line: it says only what those rows show.
A check with `warn_above` only warns. Add `fail_above` to make it block, or `quarantine: true`
to set its failing rows aside. The monitors watch volumes, gaps and usual values without being asked."""
_ROWS = f"{sql.INTERNAL_PREFIX}drafted"
_FILE_DATE = "file_date"
_MAX_NAME = 200  # characters; YAML limits a key's length
_MAX_DOWNLOADS = 200  # files of a bucket, which are enough to draft from


@dataclass(frozen=True)
class Draft:
    text: str
    remarks: list[str]  # what was guessed or could not be read, which the text also says


def draft_contract(*places: Path | str, sheet: str | int | None = None) -> Draft:
    """Draft one contract for these files, folders and addresses. Raises SourceError when no row can be read."""
    with sql.scratch_connection() as (con, scratch):
        found = (file for place in places for file in _files(con, str(place), scratch))
        files = list({file.path.resolve(): file for file in found}.values())
        inferred = infer_layout(con, files, scratch, sheet)
        columns = {name: column for name, column in inferred.columns.items() if len(name) <= _MAX_NAME}
        if not columns:
            raise SourceError(
                f"{files[0].name} has no column that a contract could declare. Check its header."
            )
        layout = Layout(columns, inferred.reading, reserved=sql.BOOKKEEPING)
        sample, faults = load_sample(con, files, layout, scratch)
        partitioning = propose_partitioning(sample, files)
        may_date_by_file = _are_named_for_different_days(files) and _FILE_DATE not in map(str.lower, columns)
        if may_date_by_file and not partitioning.time_column:
            columns[_FILE_DATE] = Column.model_validate({"type": "date", "from": "file_date"})
            sample, faults = load_sample(con, files, replace(layout, columns=columns), scratch)
            partitioning = propose_partitioning(sample, files)
        remarks = list(dict.fromkeys([*inferred.remarks, *faults]))
        if not sample.rows:
            raise SourceError(f"No row of {mask(str(places[0]))} can be read. {' '.join(remarks)}")
        origin = f"{len(files):,} files" if len(files) > 1 else "one file"
        table = Table(
            _contract_name(str(places[0]), files),
            columns={
                name: each.model_dump(exclude_defaults=True, by_alias=True) for name, each in columns.items()
            },
            heading=[*HEADING.format(rows=sample.rows, origin=origin).splitlines(), *remarks],
            comments={("reading", key): f"a guess: {why}" for key, why in inferred.guesses.items()},
        )
        add_proposals(table, sample, partitioning)
    table.keys["reading"] = layout.reading.model_dump(exclude_defaults=True)
    guessed = [f"reading.{key} is a guess: {why}." for key, why in inferred.guesses.items()]
    return Draft(contract_text(table), [*guessed, *remarks])


def _files(con: sql.Connection, place: str, scratch: Path) -> list[Part]:
    """List a place's files, after downloading any that are not on this machine."""
    cache = (scratch if is_url(place) else Path(DEFAULT_HOME)) / "cache"
    source = open_place(place, FileRules(Layout({})), cache, None)
    if not (files := source.listing([]).files):
        raise SourceError(f"{mask(place)} has no files to draft from.")
    if not isinstance(source, FetchedSource):
        return files
    chosen = files if source.is_table else files[-_MAX_DOWNLOADS:]
    return [source.local_copy(con, file, scratch) for file in chosen]


def load_sample(
    con: sql.Connection, files: Sequence[Part], layout: Layout, scratch: Path
) -> tuple[Sample, list[str]]:
    """Read the files as the contract will, into one table, and say what that leaves out."""
    types = {name: column.duckdb_type for name, column in layout.columns.items()}
    stored = types | {sql.SOURCE_FILE: "VARCHAR"}
    con.execute(f"CREATE OR REPLACE TEMP TABLE {_ROWS} AS {sql.no_rows(stored)}")
    faults = []
    unknown: list[str] = []
    for file in files:
        rows = read_file(con, file, layout, scratch)
        absent = rows.findings.absent_columns
        if len(absent) >= max(2, len(types) / 2):
            raise SourceError(
                f"{file.name} lacks {len(absent)} of the {len(types)} columns that the files have between them, "
                "so they seem to hold different tables. Give the files of one."
            )
        # A draft is shared and committed, so its remarks quote no row.
        if problems := [each.without_values for each in rows.findings.problems]:
            faults.append(f"{file.name} cannot be read. {' '.join(problems)}")
            continue
        faults += [f"{file.name}: {warning.without_values}" for warning in rows.findings.warnings]
        unknown += rows.findings.unknown_columns
        con.execute(
            f"INSERT INTO {_ROWS} SELECT {sql.idents(stored)} FROM ({rows.query}) WHERE {sql.UNREADABLE} IS NULL"
        )
        # Leave out broken lines, which `infer_layout` has already reported.
        count, first, names = sql.one_row(
            con,
            f"""SELECT count(*), min({sql.SOURCE_ROW}), arg_min(json_keys({sql.UNREADABLE}), {sql.SOURCE_ROW})
                FROM ({rows.query})
                WHERE NOT list_contains(json_keys({sql.UNREADABLE}), {sql.literal(sql.BROKEN_LINE)})""",
        )
        if count:
            faults.append(
                f"{count:,} of the {rows.count:,} rows of {file.name} could not be read, and will be "
                f"quarantined. The first is row {first:,}, in {', '.join(names)}."
            )
    if unknown:
        names = ", ".join(name[:40] for name in list(dict.fromkeys(unknown))[:10])
        faults.append(f"Some columns cannot be declared, and are kept with a warning: {names}.")
    return Sample(con, _ROWS), faults


def _are_named_for_different_days(files: Sequence[Part]) -> bool:
    days = {file.day for file in files}
    return None not in days and len(days) > 1


def _contract_name(place: str, files: Sequence[Part]) -> str:
    """Name the table after its files if their names differ only in numbers, or else after the place."""

    def named(path: Path) -> str:
        return "_".join(word for word in words(path.name.partition(".")[0]) if not word.isdigit())[:60]

    shared = {named(file.path) for file in files} - {"", "part", "data", "rows"}
    return shared.pop() if len(shared) == 1 else named(Path(place.partition("?")[0]).resolve()) or "rows"


def add_proposals(table: Table, sample: Sample, partitioning: Partitioning, *, is_whole: bool = True) -> None:
    """Add the partitions and rules that a sample supports. `is_whole` says that it leaves out no row."""
    _add_partitions(table, partitioning)
    if not sample.rows:
        table.keys["empty_days"], table.comments["empty_days",] = ["any"], "the table has no rows yet"
    table.keys["min_pass_rate"] = 0.9
    table.comments["min_pass_rate",] = "the share of rows that must escape quarantine"
    for name, column in table.columns.items():
        if name in sample.personal:
            column["sensitive"] = True
        if missing := sample.rows - sample.present[name]:
            table.comments["columns", name] = f"missing in {missing:,} rows"
    for rule in Suggester(sample, partitioning, table, is_whole).suggestions() if sample.rows else ():
        name = "_".join(words(rule.name)[-15:])
        name = name if len(name) <= 90 else name[-90:].split("_", 1)[-1]  # cut between words
        name = name.lstrip("0123456789_")
        table.comments["checks", table.add_check(name, rule.settings)] = rule.seen
    table.judge_keys_across_partitions()
    if len(table.columns) > MAX_COLUMNS:
        table.heading.append(f"Only the first {MAX_COLUMNS} columns were given checks.")


def _add_partitions(table: Table, found: Partitioning) -> None:
    if found.time_column is None:
        table.heading.append("This is one table. For partitions, name a `time_column` that every row has.")
        return
    table.keys |= {
        "time_column": found.time_column,
        "partition": found.grain.length,
        "week_start": WEEKDAYS[found.grain.week_start] if found.grain.length == "week" else None,
        "timezone": "UTC",
        "empty_days": [*found.closed_weekdays, *(["any"] if found.gaps else [])],
    }
    table.comments["time_column",] = "without it, this is one table"
    table.comments["partition",] = "hour, day, week or month"
    table.comments["timezone",] = "whose wall clock the times are read on"
    if found.gaps:
        gaps = found.grain.describe(found.gaps[:3]) + (", ..." if found.gaps[3:] else "")
        table.comments["empty_days",] = (
            f"The sample has no rows for {gaps}. If that is a fault, remove `any`."
        )

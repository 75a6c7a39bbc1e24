"""Draft a commented contract from files, losing none of their values and hiding none of their faults."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from cityflow_dq import sql
from cityflow_dq.authoring.partitioning import WEEKDAYS, Partitioning, propose_partitioning
from cityflow_dq.authoring.sample import Sample, words
from cityflow_dq.authoring.suggest import MAX_COLUMNS, Suggester, Suggestion
from cityflow_dq.contract import Column, Reading
from cityflow_dq.contract.columns import Layout
from cityflow_dq.contract.parts import identifier
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.errors import SourceError
from cityflow_dq.source.delta import DeltaSource
from cityflow_dq.source.folders import find_files, table_format
from cityflow_dq.source.infer import infer_layout
from cityflow_dq.source.names import source_file
from cityflow_dq.source.read import read_file
from cityflow_dq.source.rows import Part

_ROWS = f"{sql.INTERNAL_PREFIX}drafted"
_FILE_DATE = "file_date"
_MAX_NAME = 200  # characters; YAML limits a key's length
_WIDTH = 110
_HEADER = """\
# A draft, from {rows:,} rows of {files}. Read each line: it says only what those rows show.
# A check with `warn_above` only warns. Add `fail_above` to make it block, or `quarantine: true`
# to set its failing rows aside. The monitors watch volumes, gaps and usual values without being asked."""


@dataclass(frozen=True)
class Draft:
    text: str
    remarks: list[str]  # what was guessed or could not be read, which the text also says


def draft_contract(*places: Path) -> Draft:
    """Draft one contract for these files and folders. Raises SourceError when no row can be read."""
    with sql.scratch_connection() as (con, scratch):
        files = _files(con, places, scratch)
        inferred = infer_layout(con, files, scratch)
        columns = {name: column for name, column in inferred.columns.items() if len(name) <= _MAX_NAME}
        if not columns:
            raise SourceError(
                f"{files[0].path} has no column that a contract could declare. Check its header."
            )
        layout = Layout(columns, inferred.reading, reserved=sql.BOOKKEEPING)
        sample, faults = _load(con, files, layout, scratch)
        partitioning = propose_partitioning(sample, files)
        if (
            not partitioning.time_column
            and _are_snapshots(files)
            and _FILE_DATE not in map(str.lower, columns)
        ):
            dated = Column.model_validate({"type": "date", "from": "file_date"})
            layout = replace(layout, columns=columns | {_FILE_DATE: dated})
            sample, faults = _load(con, files, layout, scratch)
            partitioning = propose_partitioning(sample, files)
        remarks = list(dict.fromkeys([*inferred.remarks, *faults]))
        if not sample.rows:
            raise SourceError(f"No row of {places[0]} can be read. {' '.join(remarks)}")
        header = _HEADER.format(rows=sample.rows, files=f"{len(files):,} files" if files[1:] else "one file")
        checks = list(_checks(Suggester(sample, partitioning).suggestions(), len(columns)))
        sections = [
            f"{header}\nname: {_text(_contract_name(places[0], files))}",
            "\n".join(map(_comment, remarks)),
            _partitions(partitioning),
            _reading(layout.reading, inferred.guesses),
            "\n".join(["columns:", *_columns(layout, sample)]),
            "min_pass_rate: 0.9  # the share of rows that must escape quarantine",
            "\n".join(["checks:", *checks]) if checks else "",
        ]
    guessed = [f"reading.{key} is a guess: {why}." for key, why in inferred.guesses.items()]
    return Draft("\n\n".join(filter(None, sections)) + "\n", [*guessed, *remarks])


def _files(con: sql.Connection, places: Sequence[Path], scratch: Path) -> list[Part]:
    files: dict[Path, Part] = {}
    for place in places:
        if table_format(place) == "Delta":
            table = DeltaSource(str(place))
            for part in table.listing().files:
                table.fetch(con, part, copy := scratch / f"part-{len(files)}.parquet")
                files[copy] = replace(part, path=copy)
        else:
            found = find_files(str(place), Path(DEFAULT_HOME)).files
            files |= {path.resolve(): source_file(path, name) for name, path in sorted(found.items())}
    return list(files.values())


def _load(
    con: sql.Connection, files: Sequence[Part], layout: Layout, scratch: Path
) -> tuple[Sample, list[str]]:
    """Read the files as the contract will, into one table, and say what that leaves out."""
    types = {name: column.duckdb_type for name, column in layout.columns.items()}
    stored = types | {sql.SOURCE_FILE: "VARCHAR"}
    con.execute(f"CREATE OR REPLACE TEMP TABLE {_ROWS} AS {sql.no_rows(stored)}")
    faults, unknown = [], dict[str, None]()
    for file in files:
        rows = read_file(con, file, layout, scratch)
        if len(absent := rows.findings.absent_columns) >= max(2, len(types) / 2):
            raise SourceError(
                f"{file.name} lacks {len(absent)} of the {len(types)} columns that the files have between them, "
                "so they seem to hold different tables. Give the files of one."
            )
        if rows.findings.problems:
            faults.append(f"{file.name} cannot be read. {' '.join(rows.findings.problems)}")
            continue
        faults += [f"{file.name}: {warning}" for warning in rows.findings.warnings]
        unknown |= dict.fromkeys(rows.findings.unknown_columns)
        con.execute(
            f"INSERT INTO {_ROWS} SELECT {sql.idents(stored)} FROM ({rows.query}) WHERE {sql.UNREADABLE} IS NULL"
        )
        # Broken records are among the inference's own remarks.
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
        names = ", ".join(name[:40] for name in list(unknown)[:10])
        faults.append(f"Some columns cannot be declared, and are kept with a warning: {names}.")
    return Sample(con, _ROWS), faults


def _are_snapshots(files: Sequence[Part]) -> bool:
    days = {file.day for file in files}
    return None not in days and len(days) > 1


def _contract_name(place: Path, files: Sequence[Part]) -> str:
    """Name the table after its files if they share a name, dates and numbers aside; or else after the place."""

    def named(path: Path) -> str:
        return "_".join(word for word in words(path.name.partition(".")[0]) if not word.isdigit())[:60]

    shared = {named(file.path) for file in files} - {"", "part", "data"}
    return shared.pop() if len(shared) == 1 else named(place.resolve()) or "rows"


def _partitions(found: Partitioning) -> str:
    if found.time_column is None:
        return "# This is one table. For partitions, name a `time_column` that every row has."
    lines = [
        f"time_column: {_text(found.time_column)}  # without it, this is one table",
        f"partition: {found.grain.length}  # hour, day, week or month",
        *([f"week_start: {WEEKDAYS[found.grain.week_start]}"] if found.grain.length == "week" else []),
        "timezone: UTC  # whose wall clock the times are read on",
    ]
    if found.gaps:
        gaps = found.grain.describe(found.gaps[:3]) + (", ..." if found.gaps[3:] else "")
        lines.append(f"# The sample has no rows for {gaps}. If that is a fault, remove `any`.")
    if empty_days := [*found.closed_weekdays, *(["any"] if found.gaps else [])]:
        lines.append(f"empty_days: {_flow(empty_days)}")
    return "\n".join(lines)


def _reading(reading: Reading, guesses: Mapping[str, str]) -> str:
    lines = [
        f"  {key}: {_flow(value)}" + (f"  {_comment(f'a guess: {guesses[key]}')}" if key in guesses else "")
        for key, value in reading.model_dump(exclude_defaults=True).items()
    ]
    return "\n".join(["reading:", *lines]) if lines else ""


def _columns(layout: Layout, sample: Sample) -> Iterator[str]:
    for name, column in layout.columns.items():
        keys = column.model_dump(exclude_defaults=True, by_alias=True)
        keys |= {"sensitive": True} if name in sample.personal else {}
        missing = sample.rows - sample.present.get(name, sample.rows)
        remark = f"  # missing in {missing:,} rows" if missing else ""
        yield f"  {_text(name)}: {_flow(keys if len(keys) > 1 else column.type)}{remark}"


def _checks(suggestions: Iterable[Suggestion], columns: int) -> Iterator[str]:
    taken: set[str] = set()
    for found in suggestions:
        name = identifier("_".join(words(found.name))[-90:].lstrip("0123456789_"), taken)
        taken.add(name)
        if found.seen:
            yield f"  {_comment(found.seen)}"
        if len(line := f"  {name}: {_flow(found.settings)}") <= _WIDTH:
            yield line
        else:
            yield f"  {name}:"
            yield from (line for key, value in found.settings.items() for line in _setting(key, value))
    if columns > MAX_COLUMNS:
        yield f"  # Only the first {MAX_COLUMNS} columns were given checks."


def _comment(text: str) -> str:
    """Make a comment of one line, which nothing in the text can end."""
    return "# " + "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _setting(key: str, value: Any) -> list[str]:
    line = f"    {key}: {_flow(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list):
        return [line]
    return [f"    {key}:", *(f"      - {_flow(item)}" for item in value)]


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _text(value) if isinstance(value, str) else yaml.safe_dump(value).partition("\n")[0]


def _text(text: str) -> str:
    """Write text bare where YAML would read it back the same, and otherwise quoted on one line."""
    is_simple = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*(?: [A-Za-z0-9_.-]+)*|[0-9.]+%", text)
    if is_simple and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()

"""Find the columns and the `reading` keys of files that have no contract yet."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from cityflow_dq import sql
from cityflow_dq.contract.columns import Column, Layout, Reading
from cityflow_dq.errors import SourceError
from cityflow_dq.source.infer_types import FileColumn, TypeFinder
from cityflow_dq.source.read import hive_values, no_rows_problem, open_table, read_file
from cityflow_dq.source.reader.header import match_columns, name_key
from cityflow_dq.source.reader.table import BROKEN, CELL_ERROR, ROW, TEXT, Field, Refusal, Table, scratch_file
from cityflow_dq.source.reader.values import NULL_SPELLINGS
from cityflow_dq.source.rows import Part, ReadFinding, SchemaFindings
from cityflow_dq.source.unpack import Unpacker

_DIALECTS = ({"escape": "\\"}, {"quote": ""}, {"quote": "'"}, {"comment": "#"})  # tried if records are broken
_MAX_MEMBERS = 50  # an object with more keys is a map, and stays JSON
_MAX_DEPTH = 4  # of the nested objects whose members become columns
_MAX_FOOTER_LINES = 3
_MAX_HEADER_ROWS = 3
_ROWS_BELOW_HEADER = 1000  # a header is compared with this many rows, to see whether it is data
_NUMBER_OR_TIME = r"[-+$€£]?\d[\d.,:/TZ+ -]*"
_GUESS_COMMENTS = {  # what the draft says beside a key that the reader's findings suggested
    "encoding": "the text is not Unicode; check its accented letters",
    "timezone": "INT96 times have no zone, and Spark writes them in UTC",
    "skip_footer": "the last rows are totals or footnotes",
    "multiline": "or false, if the quotes that join lines are stray",
    "date_order": "it fits the files' names",
}
_FOR_EVERY_FILE = ("encoding", "skip_footer")  # these would harm a file that does not need them


@dataclass
class Inference:
    columns: dict[str, Column]  # each in a type that every value survives
    reading: Reading
    guesses: dict[str, str] = field(default_factory=dict)  # a few words on each key that the files leave open
    remarks: list[str] = field(default_factory=list)  # sentences on what could not be read or typed


@dataclass(frozen=True)
class _Sample:
    """One file's values as they came."""

    name: str
    table: Table
    fields: dict[str, Field]  # by the name that each is kept under
    findings: SchemaFindings
    broken: list[tuple[int, str]]  # the first broken records, with their positions
    broken_count: int


def infer_layout(
    con: sql.Connection, files: Sequence[Part], scratch: Path, sheet: str | int | None = None
) -> Inference:
    """Infer one layout for the files. Without `sheet`, a workbook's is the one with the most data.

    Files that cannot be read are named in the remarks. SourceError is raised if none can.
    """
    with con.cursor() as own:  # its temporary tables go with it
        return _Inferrer(own, list(files), scratch, {} if sheet is None else {"sheet": sheet}).infer()


class _Inferrer:
    """Reads the files again and again, and keeps each `reading` key under which they read better."""

    def __init__(self, con: sql.Connection, files: list[Part], scratch: Path, keys: dict[str, Any]) -> None:
        self.con, self.files, self.scratch, self.keys = con, files, scratch, keys
        self.guesses: dict[str, str] = {}
        self.remarks: list[str] = []
        self.nested: list[str] = []  # the dotted names to open objects for
        self.units: dict[str, Any] = {}  # of the columns that are durations
        self.samples: list[_Sample] = []

    def infer(self) -> Inference:
        self._drop_unreadable()
        self._find_dialect()
        self._adopt_suggestions([finding for sample in self.samples for finding in sample.findings.every])
        self._find_footer()
        self._find_header_rows()
        self._find_header()
        self._find_nested_columns()
        inference = self._inference()
        for _ in range(2):  # a key that lifts a refusal can bring another finding to light
            layout = Layout(inference.columns, inference.reading, reserved=sql.BOOKKEEPING)
            read = [read_file(self.con, file, layout, self.scratch) for file in self.files]
            if not self._adopt_suggestions([finding for rows in read for finding in rows.findings.every]):
                break
            inference = self._inference()
        inference.remarks[:0] = self.remarks + [
            f"{sample.name} has {sample.broken_count:,} of {sample.table.count:,} records that cannot be read, "
            f"such as record {sample.broken[0][0]:,}."
            for sample in self.samples
            if sample.broken
        ]
        return inference

    def _drop_unreadable(self) -> None:
        for file in list(self.files):
            try:
                self.samples += self._sample(file, self.keys)
            except Refusal as refusal:
                self.files.remove(file)
                self.remarks.append(f"{file.name} cannot be read. {refusal.finding.without_values}")
        if not self.samples:
            raise SourceError(" ".join(self.remarks) or "There is no file to read.")

    def _sample(self, file: Part, keys: dict[str, Any]) -> list[_Sample]:
        reading = Reading(**keys)
        opening = Layout({name: Column(type="text", required=False) for name in self.nested}, reading)
        samples = []
        with closing(Unpacker(file, opening, self.scratch).files()) as members:
            for member in members:
                findings = SchemaFindings()
                with open_table(self.con, member, opening, self.scratch, findings, file) as table:
                    names = [each.name for each in table.fields]
                    if not table.count and not (reading.header and _reads_as_data(names)):
                        raise Refusal(no_rows_problem(table))
                    table = _only_data(table.with_points())
                    if table.is_copy or member is not file:
                        kept = scratch_file(self.scratch, ".typed")
                        sql.write_parquet(self.con, f"FROM {table.relation}", kept)
                        table = replace(table, relation=sql.read_parquet(kept))
                own = {name_key(each.name) for each in table.fields}
                for name, text in hive_values(replace(member, path=file.path)).items():
                    table = table if name_key(name) in own else table.with_constant(name, text)
                samples.append(self._describe(member.name, table, findings))
        return samples

    def _describe(self, name: str, table: Table, findings: SchemaFindings) -> _Sample:
        fields = match_columns(self.con, table, Layout({}), findings).unknown
        broken = f"SELECT {ROW}, {BROKEN}, count(*) OVER () FROM {table.relation} WHERE {BROKEN} IS NOT NULL"
        found = self.con.execute(f"{broken} ORDER BY 1 LIMIT 20").fetchall() if table.is_copy else []
        return _Sample(name, table, fields, findings, [row[:2] for row in found], found[0][2] if found else 0)

    def _resampled(self, keys: dict[str, Any]) -> list[_Sample]:
        """Read the files under other keys. Give nothing if those make one unreadable."""
        with suppress(Refusal):
            return [sample for file in self.files for sample in self._sample(file, self.keys | keys)]
        return []

    def _adopt(self, keys: dict[str, Any], guess: str = "", samples: list[_Sample] | None = None) -> None:
        """Keep these keys if the files can be read under them. `guess` is the draft's comment on them."""
        if samples := samples or self._resampled(keys):
            self.samples = samples
            self.keys |= keys
            self.guesses |= dict.fromkeys(keys, guess) if guess else {}

    def _find_dialect(self) -> None:
        """Adopt each way of quoting or commenting that mends more records than it skips."""
        for keys in _DIALECTS:
            [mark] = keys.values()
            broken_lines = (text for each in self.samples if each.table.delimiter for _, text in each.broken)
            if not any((mark or '"') in text for text in broken_lines):
                continue
            (broken, rows), samples = _broken_and_total(self.samples), self._resampled(keys)
            still_broken, rows_left = _broken_and_total(samples)
            is_mended = still_broken < broken if "comment" in keys else still_broken <= broken // 2
            if samples and is_mended and rows_left >= (rows - broken) / 2:
                skips = f"it skips {rows - rows_left:,} lines below the header" if "comment" in keys else ""
                self._adopt(keys, skips, samples)

    def _find_footer(self) -> None:
        """Set `skip_footer` if every file ends in the same number of broken lines with few fields."""
        lengths = set()
        for sample in self.samples:
            table, length = sample.table, 0
            sparse = {
                row
                for row, text in sample.broken
                if table.delimiter and text.count(table.delimiter) * 2 < len(table.fields) - 1
            }
            while table.count - length in sparse:
                length += 1
            lengths.add(length)
        if len(lengths) == 1 and 0 < (length := lengths.pop()) <= _MAX_FOOTER_LINES:
            self._adopt({"skip_footer": length}, "the last lines have too few fields to be data")

    def _find_header_rows(self) -> None:
        """Join the header with the rows beside it, if that tells its repeated or missing names apart."""
        first = self.samples[0]
        if not first.table.is_copy or _has_distinct_names(first):
            return
        for height in range(2, _MAX_HEADER_ROWS + 1):
            samples = self._resampled({"header_rows": height})
            if not (samples and _has_distinct_names(samples[0])):
                continue
            # A row that was data becomes part of the header only if it has no figure, and the next row has.
            taken = first.table.count - samples[0].table.count
            cells = ", ".join(each.sql for each in first.table.fields if not each.is_from_path)
            first_rows = f"SELECT {cells} FROM {first.table.relation} ORDER BY {ROW} LIMIT {taken + 1}"
            rows = self.con.execute(first_rows).fetchall()
            has_figure = [any(re.fullmatch(_NUMBER_OR_TIME, cell or "") for cell in row) for row in rows]
            if not taken or has_figure == [False] * taken + [True]:
                self._adopt({"header_rows": height}, "its rows together name each column", samples)
                return

    def _find_header(self) -> None:
        """Take the first row for data if it is written like the rows below it."""
        sample = self.samples[0]
        fields = [each for each in sample.table.fields if not each.is_from_path]
        is_csv_or_workbook = sample.table.delimiter or sample.table.has_errors
        if not is_csv_or_workbook or "header_rows" in self.keys:
            return
        cells = ", ".join(f"nullif(trim({each.sql}), '')" for each in fields)
        rows = self.con.execute(
            f"SELECT {cells} FROM {sample.table.relation} WHERE {BROKEN} IS NULL LIMIT {_ROWS_BELOW_HEADER}"
        ).fetchall()
        names, like, unlike = [each.name for each in fields], [], 0
        for position, name in enumerate(names):
            below = [row[position] for row in rows if row[position]]
            if name.lower() in NULL_SPELLINGS and name not in below:
                continue
            figures = sum(bool(re.fullmatch(_NUMBER_OR_TIME, text)) for text in below)
            is_word = name.lower() not in NULL_SPELLINGS and not re.fullmatch(_NUMBER_OR_TIME, name)
            if is_word and figures * 2 > len(below):
                return  # a word above figures
            shapes = Counter(map(_shape, below))
            is_code = re.search(r"9|@|:/", _shape(name)) and not re.fullmatch(_NUMBER_OR_TIME, name)
            if name in below or (is_code and shapes[_shape(name)] * 2 > len(below)):
                like.append(name)
            elif below and _shape(name) not in shapes:
                unlike += 1
        if _reads_as_data(names) or len(like) > unlike:
            self._adopt({"header": False}, "the first row looks like data, so name the columns")
        elif like:
            self.remarks.append(
                f"The first row was taken as the header, but its field {names.index(like[0]) + 1} is like the values "
                "below it. If it is data, set `reading.header` to false."
            )

    def _find_nested_columns(self) -> None:
        """Name the members of nested objects, a level at a time."""
        for _ in range(_MAX_DEPTH):
            columns = self._columns_by_name().items()
            members = [f"{name}.{key}" for name, places in columns for key in self._member_names(places)]
            if not set(members) - set(self.nested):
                return
            unopened = [name for name in self.nested if not any(m.startswith(f"{name}.") for m in members)]
            self.nested = unopened + members
            self._adopt({})

    def _member_names(self, places: list[FileColumn]) -> list[str]:
        """List the keys of a column's objects, if every value is an object and they have few keys in all."""
        keys: set[str] = set()
        for table, each in places:
            is_json = table.is_copy and not table.delimiter and each.type == TEXT
            if not (is_json or (each.type.startswith("STRUCT") and each.type.endswith(")"))):
                return []
            text = table.if_whole(each.sql if is_json else f"to_json({each.sql})::VARCHAR")
            texts = f"(SELECT {text} AS text FROM {table.relation}) WHERE text IS NOT NULL"
            not_objects = f"FROM {texts} AND NOT (text ^@ '{{' AND json_valid(text)) LIMIT 1"
            if self.con.execute(not_objects).fetchall():
                return []
            listed = f"SELECT DISTINCT unnest(json_keys(text)) FROM {texts} LIMIT {_MAX_MEMBERS + 1}"
            keys.update(key for (key,) in self.con.execute(listed).fetchall())
        return sorted(keys) if len(keys) <= _MAX_MEMBERS else []

    def _adopt_suggestions(self, findings: list[ReadFinding]) -> bool:
        """Adopt the keys that the reader's findings agree on, as guesses. Tell whether any was new."""
        before = self.keys | self.units
        self.units |= {each.column: each.guess for each in findings if each.column}
        suggested = [each for each in findings if each.key and each.guess is not None and not each.column]
        for key in dict.fromkeys(str(each.key) for each in suggested):
            first, *others = (each for each in suggested if each.key == key)
            is_agreed = all(each.guess == first.guess for each in others)
            if is_agreed and (key not in _FOR_EVERY_FILE or len(others) + 1 >= len(self.samples)):
                self._adopt({key: first.guess}, _GUESS_COMMENTS.get(key, str(first).rstrip(".")))
        return before != self.keys | self.units

    def _columns_by_name(self) -> dict[str, list[FileColumn]]:
        """Group the files' fields by column, under the first spelling of its name."""
        spelt: dict[str, str] = {}
        stored: dict[str, list[FileColumn]] = {}
        for sample in self.samples:
            for name, each in sample.fields.items():
                stored.setdefault(spelt.setdefault(name_key(name), name), []).append((sample.table, each))
        return stored

    def _inference(self) -> Inference:
        stored = self._columns_by_name()
        finder = TypeFinder(self.con, stored)
        columns = {}
        for name, column in finder.columns().items():
            written = stored[name][0][1].name
            is_repeat = name_key(written) in map(name_key, stored)
            is_renamed = written != name and not name.startswith("column_") and not is_repeat
            changes = {
                "required": len(stored[name]) == len(self.samples),
                "aliases": [written] if is_renamed else [],
                "unit": self.units.get(name),
            }
            columns[name] = column.model_copy(update=changes)
        reading = Reading(**finder.keys | self.keys)
        return Inference(columns, reading, finder.guesses | self.guesses, finder.remarks)


def _only_data(table: Table) -> Table:
    """Leave out what should not decide a column's type: footnotes, totals, and cells with errors."""
    if table.not_data:
        is_data = f"{ROW} NOT IN {sql.literal(list(table.not_data))}"
        table = replace(table, relation=f"(FROM {table.relation} WHERE {is_data})")
    cell = "CASE WHEN {value} = '{error}#N/A' THEN '#N/A' WHEN NOT {value} ^@ '{error}' THEN {value} END"
    fields = table.fields if table.has_errors else []
    return table.with_values({each: cell.format(value=each.sql, error=CELL_ERROR) for each in fields})


def _has_distinct_names(sample: _Sample) -> bool:
    """Tell whether each column with data has a name of its own."""
    names = [name_key(each.name) for each in sample.fields.values()]
    return all(names) and len(set(names)) == len(names)


def _reads_as_data(names: list[str]) -> bool:
    """Tell whether a header has numbers or times for names. Years, dates or 1, 2, 3 may head a wide table."""
    figures = [name for name in names if re.fullmatch(_NUMBER_OR_TIME, name)]
    is_wide = names[0] not in figures and figures == sorted(set(figures))
    is_years = all(re.fullmatch(r"(19|20)\d\d", name) for name in figures)
    is_dates = len(figures) > 2 and all(re.fullmatch(r"\d{4}(-\d\d){1,2}", name) for name in figures)
    is_numbered = len(figures) > 2 and any(
        figures == [str(n + first) for n in range(len(figures))] for first in (0, 1)
    )
    return bool(figures) and not (is_wide and (is_years or is_dates or is_numbered))


def _shape(text: str) -> str:
    """Reduce each run of digits, capitals or small letters to one sign: `Gate 12` gives `Aa 9`."""
    signs = ("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in text[:100])
    return "".join(sign for sign, _ in groupby(signs))


def _broken_and_total(samples: list[_Sample]) -> tuple[int, int]:
    return sum(sample.broken_count for sample in samples), sum(sample.table.count for sample in samples)

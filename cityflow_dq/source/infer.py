"""The columns and `reading` keys that some files need, with no contract to say."""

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
from cityflow_dq.source.audit import MAX_FOOTER_LINES
from cityflow_dq.source.infer_types import Stored, TypeFinder
from cityflow_dq.source.path_columns import hive_values
from cityflow_dq.source.read import no_rows_problem, open_table, read_file
from cityflow_dq.source.reader.header import match_columns, name_key
from cityflow_dq.source.reader.table import BROKEN, ROW, TEXT, Field, Refusal, Table, scratch_file, shown
from cityflow_dq.source.reader.times import ORDERS
from cityflow_dq.source.reader.values import NULL_SPELLINGS
from cityflow_dq.source.rows import Part, SchemaFindings
from cityflow_dq.source.unpack import Unpacker

_DIALECTS = ({"escape": "\\"}, {"quote": ""}, {"quote": "'"}, {"comment": "#"})
_MAX_MEMBERS = 50  # an object with more keys is a map, and stays JSON
_MAX_DEPTH = 4
_ROWS_BELOW_HEADER = 1000  # that it is compared with
_FIGURE = r"[-+$€£]?\d[\d.,:/TZ+ -]*"  # a number or a time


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


def infer_layout(con: sql.Connection, files: Sequence[Part], scratch: Path) -> Inference:
    """Raise SourceError if none of the files can be read. Those that cannot are among the remarks."""
    with con.cursor() as own:  # its temporary tables go with it
        return _Inferrer(own, list(files), scratch).infer()


class _Inferrer:
    def __init__(self, con: sql.Connection, files: list[Part], scratch: Path) -> None:
        self.con, self.files, self.scratch = con, files, scratch
        self.keys: dict[str, Any] = {}
        self.guesses: dict[str, str] = {}
        self.remarks: list[str] = []
        self.nested: list[str] = []  # the dotted names to open objects for
        self.samples: list[_Sample] = []

    def infer(self) -> Inference:
        self._drop_unreadable()
        self._find_dialect()
        self._find_footer()
        self._find_header()
        self._open_objects()
        self._answer_warnings(" ".join(text for sample in self.samples for text in sample.findings.warnings))
        inference = self._typed()
        layout = Layout(inference.columns, inference.reading, reserved=sql.BOOKKEEPING)
        findings = [read_file(self.con, file, layout, self.scratch).findings for file in self.files]
        warnings = " ".join(text for each in findings for text in each.warnings)
        if self._answer_warnings(warnings):
            inference = self._typed()
        if "date_order" in inference.guesses and "`reading.date_order`" in warnings:  # a file's name tells
            [other] = set(ORDERS) - {inference.reading.date_order}
            inference.reading = inference.reading.model_copy(update={"date_order": other})
            inference.guesses["date_order"] = "it fits the files' names"
        inference.remarks[:0] = self.remarks + [
            f"{sample.name} has {sample.broken_count:,} of {sample.table.count:,} records that cannot be read, "
            f"such as {shown(sample.broken[0][1])}."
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
                self.remarks.append(f"{file.name} cannot be read. {refusal}")
        if not self.samples:
            raise SourceError(" ".join(self.remarks) or "There is no file to read.")

    def _sample(self, file: Part, keys: dict[str, Any]) -> list[_Sample]:
        reading = Reading(**keys)
        opening = Layout({name: Column(type="text", required=False) for name in self.nested}, reading)
        samples = []
        with closing(Unpacker(file, reading.max_expansion, self.scratch).files()) as members:
            for member in members:
                findings = SchemaFindings()
                with open_table(self.con, member, opening, self.scratch, findings, file) as table:
                    if not table.count and not (
                        reading.header and _reads_as_data([f.name for f in table.fields])
                    ):
                        raise Refusal(no_rows_problem(table))
                    table = table.with_points()
                    if table.is_copy or member is not file:
                        kept = sql.write_parquet(
                            self.con, f"FROM {table.relation}", scratch_file(self.scratch, ".typed")
                        )
                        table = replace(table, relation=sql.read_parquet(kept))
                own = {name_key(each.name) for each in table.fields}
                for name, text in hive_values(replace(member, path=file.path)).items():
                    table = table if name_key(name) in own else table.with_constant(name, text)
                samples.append(self._described(member.name, table, findings))
        return samples

    def _described(self, name: str, table: Table, findings: SchemaFindings) -> _Sample:
        fields = match_columns(self.con, table, Layout({}), findings).unknown
        broken = f"SELECT {ROW}, {BROKEN}, count(*) OVER () FROM {table.relation} WHERE {BROKEN} IS NOT NULL"
        found = self.con.execute(f"{broken} ORDER BY 1 LIMIT 20").fetchall() if table.is_copy else []
        return _Sample(name, table, fields, findings, [row[:2] for row in found], found[0][2] if found else 0)

    def _resampled(self, keys: dict[str, Any]) -> list[_Sample]:
        """The files under other keys, or nothing if those make one unreadable."""
        with suppress(Refusal):
            return [sample for file in self.files for sample in self._sample(file, self.keys | keys)]
        return []

    def _adopt(self, keys: dict[str, Any], guess: str = "", samples: list[_Sample] | None = None) -> bool:
        if samples := samples or self._resampled(keys):
            self.samples = samples
            self.keys |= keys
            self.guesses |= dict.fromkeys(keys, guess) if guess else {}
        return bool(samples)

    def _find_dialect(self) -> None:
        """Adopt each way of quoting or commenting that mends more records than it skips."""
        for keys in _DIALECTS:
            [mark] = keys.values()
            if not any(
                (mark or '"') in text for s in self.samples if s.table.delimiter for _, text in s.broken
            ):
                continue
            (broken, rows), samples = _tally(self.samples), self._resampled(keys)
            still_broken, rows_left = _tally(samples)
            is_mended = still_broken < broken if "comment" in keys else still_broken <= broken // 2
            if samples and is_mended and rows_left >= (rows - broken) / 2:
                skips = f"it skips {rows - rows_left:,} lines below the header" if "comment" in keys else ""
                self._adopt(keys, skips, samples)

    def _find_footer(self) -> None:
        """Broken lines of few fields that end every file are a footer."""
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
        if len(lengths) == 1 and 0 < (length := lengths.pop()) <= MAX_FOOTER_LINES:
            self._adopt({"skip_footer": length}, f"it skips {shown(self.samples[0].broken[-1][1])}")

    def _find_header(self) -> None:
        """The first row is data if it is written like the rows below it."""
        sample = self.samples[0]
        fields = [each for each in sample.table.fields if not each.is_from_path]
        if not sample.table.is_copy or sample.name.lower().endswith((".json", ".jsonl", ".ndjson")):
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
            figures = sum(bool(re.fullmatch(_FIGURE, text)) for text in below)
            if (
                figures * 2 > len(below)
                and name.lower() not in NULL_SPELLINGS
                and not re.fullmatch(_FIGURE, name)
            ):
                return  # a word above figures
            shapes = Counter(map(_shape, below))
            is_code = re.search(r"9|@|:/", _shape(name)) and not re.fullmatch(_FIGURE, name)
            if name in below or (is_code and shapes[_shape(name)] * 2 > len(below)):
                like.append(name)
            elif below and _shape(name) not in shapes:
                unlike += 1
        if _reads_as_data(names) or len(like) > unlike:
            self._adopt({"header": False}, "the first row looks like data, so name the columns")
        elif like:
            self.remarks.append(
                f"The first row was taken as the header, although {shown(like[0])} is like the values below it. "
                "If it is data, set `reading.header` to false."
            )

    def _open_objects(self) -> None:
        """Name the members of nested objects, a level at a time."""
        for _ in range(_MAX_DEPTH):
            members = [
                f"{name}.{key}" for name, places in self._stored().items() for key in self._keys(places)
            ]
            if not set(members) - set(self.nested):
                return
            self.nested = [
                name for name in self.nested if not any(m.startswith(f"{name}.") for m in members)
            ] + members
            self._adopt({})

    def _keys(self, places: list[Stored]) -> list[str]:
        keys: set[str] = set()
        for table, each in places:
            is_json = table.is_copy and not table.delimiter and each.type == TEXT
            if not (is_json or (each.type.startswith("STRUCT") and each.type.endswith(")"))):
                return []
            text = table.if_whole(each.sql if is_json else f"to_json({each.sql})::VARCHAR")
            texts = f"(SELECT {text} AS text FROM {table.relation}) WHERE text IS NOT NULL"
            if sql.scalar(
                self.con,
                f"SELECT count(*) FROM (FROM {texts} AND NOT (text ^@ '{{' AND json_valid(text)) LIMIT 1)",
            ):
                return []
            listed = f"SELECT DISTINCT unnest(json_keys(text)) FROM {texts} LIMIT {_MAX_MEMBERS + 1}"
            keys.update(key for (key,) in self.con.execute(listed).fetchall())
        return sorted(keys) if len(keys) <= _MAX_MEMBERS else []

    def _answer_warnings(self, warnings: str) -> bool:
        """Write down what the reader would warn of, as a guess for a person to confirm."""
        footer = next(iter(re.findall(r"`reading.skip_footer` to (\d+)", warnings)), 1)
        answers: dict[str, tuple[Any, str]] = {
            "encoding": ("cp1252", "the text is not Unicode; check its accented letters"),
            "timezone": ("UTC", "INT96 times have no zone, and Spark writes them in UTC"),
            "skip_footer": (int(footer), "a row at the end adds up the others"),
            "multiline": (True, "or false, if the quotes that join lines are stray"),
            "sheet": (
                next(iter(re.findall("Sheet '(.*?)' was read", warnings)), 1),
                "the workbook has others",
            ),
        }
        signs = {"encoding": "read as Windows-1252", "skip_footer": f"`reading.skip_footer` to {footer}"}
        changed = False
        for key, (value, guess) in answers.items():
            warned = warnings.count(signs.get(key, f"`reading.{key}`"))
            # One key serves every file, so it may not skip a row of one, or recode another's UTF-8.
            if warned >= (len(self.samples) if key in signs else 1):
                changed |= self._adopt({key: value}, guess)
        return changed

    def _stored(self) -> dict[str, list[Stored]]:
        """Where each column is, under its first spelling."""
        spelt: dict[str, str] = {}
        stored: dict[str, list[Stored]] = {}
        for sample in self.samples:
            for name, each in sample.fields.items():
                stored.setdefault(spelt.setdefault(name_key(name), name), []).append((sample.table, each))
        return stored

    def _typed(self) -> Inference:
        stored, remarks = self._stored(), []
        repeated = {
            name_key(each.name)
            for sample in self.samples
            for name, each in sample.fields.items()
            if name != each.name and name_key(each.name) in map(name_key, sample.fields)
        }
        for name in [name for name, places in stored.items() if name_key(places[0][1].name) in repeated]:
            remarks.append(f"{shown(name)} is not declared, as more than one column has its name.")
            del stored[name]
        finder = TypeFinder(self.con, stored)
        columns = {}
        for name, column in finder.columns().items():
            written = stored[name][0][1].name
            is_renamed = written != name and not name.startswith("column_")
            changes = {
                "required": len(stored[name]) == len(self.samples),
                "aliases": [written] if is_renamed else [],
            }
            columns[name] = column.model_copy(update=changes)
        reading = Reading(**self.keys | finder.keys)
        return Inference(columns, reading, self.guesses | finder.guesses, remarks + finder.remarks)


def _reads_as_data(names: list[str]) -> bool:
    """Whether a header has figures where names would be. Years, dates or 1, 2, 3 may head a wide table."""
    figures = [name for name in names if re.fullmatch(_FIGURE, name)]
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


def _tally(samples: list[_Sample]) -> tuple[int, int]:
    """Count the broken records, and all."""
    return sum(sample.broken_count for sample in samples), sum(sample.table.count for sample in samples)

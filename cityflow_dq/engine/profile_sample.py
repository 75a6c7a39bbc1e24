"""Draw a bounded sample of a day's rows, and profile its columns and segments."""

from collections import Counter
from math import ceil, sqrt

import numpy as np

from cityflow_dq.checks import Volume
from cityflow_dq.checks.shape import type_name
from cityflow_dq.contract import Contract
from cityflow_dq.engine import profile_values as values
from cityflow_dq.engine.profile import ALL, FEW, ColumnProfile, Profile, SegmentColumn, SegmentProfile, Tally
from cityflow_dq.engine.profile_values import Array, Values
from cityflow_dq.sql import BOOKKEEPING, INTERNAL_PREFIX, Connection, column_types, ident, idents, one_row

# Each pair bounds a column, and then a whole table, so that a wide one gets less for each column.
SAMPLE_ROWS, SAMPLE_CELLS = 4000, 1_000_000
LISTED_VALUES, LISTED_CELLS = 300, 9000
SEGMENTS, SEGMENT_CELLS = 20, 2000

SEGMENT_COLUMNS = 4
FEWEST_SEGMENT_ROWS, SMALLEST_SEGMENT_SHARE = 10, 0.02
LIST_ITEMS, TEXT_LENGTH = 20, 2000  # how much of each list and text is read
_CODES = ("integer", "text", "boolean")
_TIMES = ("timestamp", "date")
_HASHES = 2**64 - 1


class Profiler:
    """Makes one profile. Only its counts over all the rows grow with the day."""

    def __init__(self, con: Connection, contract: Contract, rows: str) -> None:
        self.con, self.contract, self.rows = con, contract, rows
        left_out = {*BOOKKEEPING, *contract.derived}
        types = column_types(con, rows)
        self.types = {
            name: type_name(of)
            for name, of in types.items()
            if name not in left_out
            and not name.startswith(INTERNAL_PREFIX)
            and not contract.monitors.ignores(name)
        }
        self.time_column = contract.time_column if contract.time_column in types else None
        self.width = max(len(self.types), 1)
        first = f"min({ident(self.time_column)})::DATE" if self.time_column else "NULL"
        self.total, self.day = one_row(con, f"SELECT count(*), {first} FROM {rows}")
        self.wanted = min(SAMPLE_ROWS, SAMPLE_CELLS // self.width)
        self.last_hash = f"{_HASHES * self.wanted // max(self.total, 1)}::UBIGINT"  # of those in a sample

    def profile(self) -> Profile:
        if not (self.total and self.types):
            return Profile(rows=self.total)
        hashes, *arrays = self._sample()
        sample = dict(zip(self.types, arrays, strict=True))
        listed = min(LISTED_VALUES, max(LISTED_CELLS // self.width, FEW))
        read = {name: self._read(name, sample) for name in self.types}
        columns = [each.profile(name, self.types[name], listed) for name, each in read.items()]
        if len(hashes) < self.total:
            self._count_exactly(columns)
        return Profile(
            day=self.day, rows=self.total, sampled=len(hashes), columns=columns, segments=self._segments(read)
        )

    def _selected(self, name: str) -> str:
        column, kind = ident(name), self.types[name]
        if kind.endswith("_list"):
            return f"to_json([to_json(len({column})), to_json({column}[:{LIST_ITEMS}])])"
        if kind in _TIMES:
            return f"epoch_us({column})"
        if kind in ("integer", "number"):
            return f"TRY_CAST({column} AS {'BIGINT' if kind == 'integer' else 'DOUBLE'})"
        return f"left({column}::VARCHAR, {TEXT_LENGTH})"

    def _sample(self) -> list[Array]:
        """Choose rows by a hash of their content. The hashes come first, and then each column."""
        selected = ", ".join(f"{self._selected(name)} AS c{n}" for n, name in enumerate(self.types))
        hashed = f"(SELECT hash({idents(self.types)}) AS hash, {selected} FROM {self.rows})"

        def fetch(rows: str) -> list[Array]:
            found = list(self.con.execute(f"FROM {rows} LIMIT {2 * self.wanted}").fetchnumpy().values())
            order = np.argsort(found[0])
            return [np.asanyarray(array)[order] for array in found]

        if self.total <= self.wanted:
            return fetch(hashed)
        found = fetch(f"{hashed} WHERE hash < {self.last_hash}")
        size, distinct = len(found[0]), len(np.unique(found[0]))
        if abs(size - self.wanted) < 5 * sqrt(self.wanted) and distinct > 0.9 * size:
            return found
        # Equal rows are chosen together, which skews a sample of many. Sorting the hashes is fair to them.
        step = ceil(self.total / self.wanted)
        picks = f"SELECT hash FROM {hashed} QUALIFY row_number() OVER (ORDER BY hash) % {step} = 0"
        copies = f"SELECT DISTINCT ON (hash) * FROM {hashed} WHERE hash IN (FROM picks)"
        return fetch(f"(WITH picks AS MATERIALIZED ({picks}) FROM picks JOIN ({copies}) USING (hash))")

    def _read(self, name: str, sample: dict[str, Array]) -> Values:
        kind = self.types[name]
        if kind.endswith("_list"):
            return values.Lists(sample[name])
        if kind in _TIMES:
            since = sample.get(self.time_column or "") if name != self.time_column else None
            return values.Times(sample[name], since)
        return values.Numbers(sample[name]) if kind in ("integer", "number") else values.Texts(sample[name])

    def _count_exactly(self, columns: list[ColumnProfile]) -> None:
        """Count in all the rows what a sample would miss: nulls, rare codes and repeated ids."""
        codes = [each for each in columns if each.type in _CODES and each.distinct]
        closed = [each for each in codes if each.distinct <= FEW]
        ids = [each for each in codes if each.distinct > 0.9 * each.tallies["distinct"].of]
        aggregates = [f"count({ident(each.name)})" for each in columns]
        for each in ids:
            # The values are sampled, not the rows, so that every copy of a value is seen.
            # An aggregate's FILTER would still hold them all in memory.
            chosen = f"if(hash({ident(each.name)}) < {self.last_hash}, {ident(each.name)}, NULL)"
            aggregates.append(f"[count({chosen}), count(DISTINCT {chosen})]")
        aggregates += [f"histogram({ident(each.name)})" for each in closed]
        counts = iter(one_row(self.con, f"SELECT {', '.join(aggregates)} FROM {self.rows}"))
        for each in columns:
            each.nulls = self.total - next(counts)
        for each in ids:
            seen, distinct = next(counts)
            each.tallies["distinct"] = Tally(seen, {ALL: distinct})
        for each in closed:
            found = Counter(next(counts)).most_common()
            labelled = ((str(value).lower() if each.type == "boolean" else value, n) for value, n in found)
            each.tallies["value"] = values.tally(labelled, self.total - each.nulls, 2 * FEW)

    def _segment_columns(self, read: dict[str, Values]) -> list[str]:
        """Choose the columns that the contract names, or else the first that divide the rows into a few parts."""
        if (named := self.contract.monitors.segments) is not None:
            return [name for name in named if name in read]
        divide = [
            name
            for name, each in read.items()
            if self.types[name] in _CODES
            and 1 < len(each.counts) <= SEGMENTS
            and each.counts.max() <= 0.98 * each.counts.sum()
        ]
        watched = [check.by for check in self.contract.checks.values() if isinstance(check, Volume)]
        divide.sort(key=lambda name: (name not in watched, self.types[name] != "text"))
        return divide[:SEGMENT_COLUMNS]

    def _segments(self, read: dict[str, Values]) -> list[SegmentProfile]:
        smallest = 0 if self.contract.monitors.segments else SMALLEST_SEGMENT_SHARE
        ranked = [
            (rank, name, code, read[name].distinct.item(code))
            for name in self._segment_columns(read)
            for rank, code in enumerate(np.argsort(-read[name].counts, kind="stable")[:SEGMENTS])
            if read[name].counts[code] >= max(FEWEST_SEGMENT_ROWS, smallest * len(read[name].codes))
        ]
        most = min(SEGMENTS, max(SEGMENT_CELLS // self.width, 2))
        if not (chosen := sorted(ranked, key=lambda each: each[0])[:most]):
            return []
        members = [np.flatnonzero(read[name].codes == code) for _, name, code, _ in chosen]
        rows = np.concatenate(members)
        segment_of = np.repeat(np.arange(len(members)), [len(each) for each in members])
        within: dict[str, list[SegmentColumn]] = {
            name: each.by_segment(rows, segment_of) for name, each in read.items() if len(each.counts)
        }
        return [
            SegmentProfile.model_construct(
                column=name,
                value=value == "true" if self.types[name] == "boolean" else value,
                rows=len(members[n]),
                columns={other: figures[n] for other, figures in within.items() if other != name},
            )
            for n, (_, name, _, value) in enumerate(chosen)
        ]

"""Profile a partition. Most figures come from a bounded sample, so the cost barely grows with the rows."""

from collections import Counter
from math import ceil, sqrt

import numpy as np

from cityflow_dq.checks import Volume
from cityflow_dq.checks.shape import type_name
from cityflow_dq.contract import Contract
from cityflow_dq.engine import profile_relations as relations
from cityflow_dq.engine import profile_values as values
from cityflow_dq.engine.profile import ALL, FEW, VERSION, ColumnProfile, Profile, Tally
from cityflow_dq.engine.profile_values import CODE_TYPES, NUMBER_TYPES, TIME_TYPES, Array, Values
from cityflow_dq.partitions import day_of
from cityflow_dq.privacy import sensitive_columns
from cityflow_dq.sql import BOOKKEEPING, INTERNAL_PREFIX, Connection, column_types, ident, idents, one_row

# Each pair is a limit for one column and for the whole table, so that a wide table gets less of each column.
SAMPLE_ROWS, SAMPLE_CELLS = 4000, 1_000_000
LISTED_VALUES, LISTED_CELLS = 300, 9000

LIST_ITEMS, TEXT_LENGTH = 20, 2000  # how much of each list and each text is read
ID_LIKE = 0.9  # a column with this share of distinct values is probably meant to be unique
_LARGEST_HASH = 2**64 - 1


def profile_rows(con: Connection, contract: Contract, rows_sql: str) -> Profile:
    """Profile `rows_sql`, which is anything that can follow FROM. The rows' order makes no difference."""
    if not contract.monitors.enabled:
        return Profile(version=VERSION)
    return _Profiler(con, contract, rows_sql).profile()


class _Profiler:
    def __init__(self, con: Connection, contract: Contract, rows: str) -> None:
        self.con, self.contract, self.rows = con, contract, rows
        left_out = {*BOOKKEEPING, *contract.derived}
        types = column_types(con, rows)
        self.types = {
            name: type_name(duckdb_type)
            for name, duckdb_type in types.items()
            if name not in left_out
            and not name.startswith(INTERNAL_PREFIX)
            and not contract.monitors.ignores(name)
        }
        self.sensitive = sensitive_columns(contract)
        self.time_column = contract.time_column if contract.time_column in types else None
        first_time = f"min({ident(self.time_column)})" if self.time_column else "NULL"
        self.total, self.first_time = one_row(con, f"SELECT count(*), {first_time} FROM {rows}")
        self.sample_size = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(self.types), 1))
        self.hash_limit = f"{_LARGEST_HASH * self.sample_size // max(self.total, 1)}::UBIGINT"

    def profile(self) -> Profile:
        partition = self.contract.grain.at(self.first_time) if self.first_time else ""
        day = day_of(partition)
        profile = Profile(version=VERSION, partition=partition, day=day, rows=self.total)
        if not (self.total and self.types):
            return profile
        (hashes, *arrays), has_all_copies = self._sample()
        sample = dict(zip(self.types, arrays, strict=True))
        read = {name: self._read(name, sample) for name in self.types}
        listed = min(LISTED_VALUES, max(LISTED_CELLS // len(self.types), FEW))
        profile.columns = [each.profile(name, self.types[name], listed) for name, each in read.items()]
        profile.sampled = len(hashes)
        profile.copies = len(hashes) - len(np.unique(hashes)) if has_all_copies else None
        if profile.sampled < self.total:
            self._count_exactly(profile.columns)
        if partition:  # a whole table is only compared by how full its columns are
            self._relate(profile, read)
        for column in profile.columns:
            if column.name in self.sensitive:
                _remove_values(column)
        return profile

    def _relate(self, profile: Profile, read: dict[str, Values]) -> None:
        """Add the figures that are about several columns."""
        shown = {name: each for name, each in read.items() if name not in self.sensitive}
        watched = [check.by for check in self.contract.checks.values() if isinstance(check, Volume)]
        relations.add_links(profile, read)
        relations.add_order(profile, read)
        relations.add_sketch(profile, shown)
        relations.add_segments(profile, shown, self.contract.monitors.segments, watched)
        if profile.sampled == self.total:
            relations.add_entities(profile, shown, read.get(self.time_column or ""))

    def _selected(self, name: str) -> str:
        column, kind = ident(name), self.types[name]
        if kind.endswith("_list"):
            return f"to_json([to_json(len({column})), to_json({column}[:{LIST_ITEMS}])])"
        if kind in TIME_TYPES:
            return f"epoch_us({column})"
        if kind in NUMBER_TYPES:
            return f"TRY_CAST({column} AS {'BIGINT' if kind == 'integer' else 'DOUBLE'})"
        return f"left({column}::VARCHAR, {TEXT_LENGTH})"

    def _sample(self) -> tuple[list[Array], bool]:
        """Fetch each sampled row's hash and columns, and tell whether a row comes with all of its copies."""
        selected = ", ".join(f"{self._selected(name)} AS c{n}" for n, name in enumerate(self.types))
        # Rows are chosen without regard to their times, so that a repeated partition gives the same sample.
        timeless = [name for name, kind in self.types.items() if kind not in TIME_TYPES]
        choice = f"hash({idents(timeless or self.types)})"
        hashed = f"SELECT hash({idents(self.types)}) AS hash, {selected}, {choice} AS choice FROM {self.rows}"

        def fetch(query: str) -> list[Array]:
            found = list(self.con.execute(f"{query} LIMIT {2 * self.sample_size}").fetchnumpy().values())
            order = np.argsort(found[0])
            return [np.asanyarray(array)[order] for array in found]

        if self.total <= self.sample_size:
            return fetch(hashed)[:-1], True
        *found, choices = fetch(f"FROM ({hashed}) WHERE choice < {self.hash_limit}")
        has_fair_size = abs(len(choices) - self.sample_size) < 10 * sqrt(self.sample_size)
        if has_fair_size and len(np.unique(choices)) > len(choices) / 3:
            return found, True
        # Equal rows are chosen together, which skews the sample if they are many. Take every nth hash then.
        step = ceil(self.total / self.sample_size)
        picks = f"SELECT hash FROM ({hashed}) QUALIFY row_number() OVER (ORDER BY hash) % {step} = 0"
        rows = f"SELECT DISTINCT ON (hash) * FROM ({hashed}) WHERE hash IN (FROM picks)"
        picked = f"WITH picks AS MATERIALIZED ({picks}) FROM picks JOIN ({rows}) USING (hash)"
        return fetch(picked)[:-1], False

    def _read(self, name: str, sample: dict[str, Array]) -> Values:
        kind = self.types[name]
        if kind.endswith("_list"):
            return values.Lists(sample[name])
        if kind in TIME_TYPES:
            since = sample.get(self.time_column or "") if name != self.time_column else None
            return values.Times(sample[name], since)
        return values.Numbers(sample[name]) if kind in NUMBER_TYPES else values.Texts(sample[name])

    def _count_exactly(self, columns: list[ColumnProfile]) -> None:
        """Measure in all the rows what a sample would miss: nulls, means, rare codes and repeated ids."""
        numbers = [each for each in columns if each.type in NUMBER_TYPES]
        codes = [each for each in columns if each.type in CODE_TYPES and each.distinct]
        closed = [each for each in codes if each.distinct <= FEW]
        ids = [each for each in codes if each.distinct > ID_LIKE * each.tallies["distinct"].of]
        aggregates = [f"count({ident(each.name)})" for each in columns]
        aggregates += [f"avg({ident(each.name)})::DOUBLE" for each in numbers]
        for each in ids:
            # The values are sampled, not the rows, so that every copy of a value is seen.
            # An aggregate's FILTER would still hold them all in memory.
            chosen = f"if(hash({ident(each.name)}) < {self.hash_limit}, {ident(each.name)}, NULL)"
            aggregates.append(f"[count({chosen}), count(DISTINCT {chosen})]")
        aggregates += [f"histogram({ident(each.name)})" for each in closed]
        results = iter(one_row(self.con, f"SELECT {', '.join(aggregates)} FROM {self.rows}"))
        for each in columns:
            each.present = next(results)
            each.nulls = self.total - each.present
        for each in numbers:
            each.mean = values.stored_mean(next(results))
        for each in ids:
            seen, distinct = next(results)
            each.tallies["distinct"] = Tally(seen, {ALL: distinct})
        for each in closed:
            found = Counter(next(results)).most_common()
            labelled = ((str(value).lower() if each.type == "boolean" else value, n) for value, n in found)
            each.tallies["value"] = values.tally(labelled, each.present, 2 * FEW)


def _remove_values(column: ColumnProfile) -> None:
    """Keep only the counts of a sensitive column, and its averages if they are of many different values."""
    column.quantiles = []
    for measure in ("value", "character"):
        column.tallies.pop(measure, None)
    if column.distinct <= FEW:
        column.mean, column.sizes = None, {}

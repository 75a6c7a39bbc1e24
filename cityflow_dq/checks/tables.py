"""Checks on many rows at once: uniqueness, and queries that select the failing rows."""

from typing import Literal, Self

from pydantic import model_validator

from cityflow_dq.checks.base import Check, Dimension, HasColumns, Names, Scope
from cityflow_dq.checks.rows import RowCheck
from cityflow_dq.results import Measurement
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    POSITION_TEXT,
    Connection,
    ident,
    idents,
    names_in,
    one_row,
    records,
)
from cityflow_dq.sql_guard import bracket

SAMPLE_ROWS = 5
EARLIER_DAY = "also_on"  # in a sample of copies: the first other day, or hour, that has the key
EXPIRED_ON = f"{INTERNAL_PREFIX}expired_on"  # the same, in a row that stands in for an expired one
_PUBLISHED, _FAILING = f"{INTERNAL_PREFIX}published", f"{INTERNAL_PREFIX}failing"
_MAX_SORTED_HASHES = 32_000_000  # sorting this many takes about 500 MB
_MAX_LISTED_HASHES = 1000  # a longer list is slower to plan than a subquery


class TableCheck(Check):
    """Judges many rows at once: the partition's, or with `scope: dataset` all that would then be published."""

    scope: Literal["day", "dataset"] = "day"

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        raise NotImplementedError

    def columns_used(self, scope: Scope) -> list[str]:
        return self.named_columns()

    def skips_nulls_of(self) -> list[str]:
        """List the columns in which a null keeps a row from being judged."""
        return []

    def rows(self, scope: Scope) -> str:
        """Give a subquery for the rows that it judges."""
        rows = f"(SELECT *, false AS {_PUBLISHED} FROM {scope.rows})"
        if self.scope == "dataset" and scope.published:
            rows = f"({rows} UNION ALL BY NAME SELECT *, true AS {_PUBLISHED} FROM {scope.published})"
        judged = f"{self.covers(scope)} AND NOT {scope.unreadable(self.columns_used(scope))}"
        return rows if self.judges_every_row(scope) else f"(FROM {rows} WHERE {judged})"

    def judges_every_row(self, scope: Scope) -> bool:
        return not self.where and scope.unreadable(self.columns_used(scope)) == "false"


def any_null(columns: list[str]) -> str:
    return "(" + (" OR ".join(f"{ident(column)} IS NULL" for column in columns) or "false") + ")"


class FailingRows(TableCheck):
    """A check that selects its failing rows with a query."""

    def failing(self, con: Connection, scope: Scope) -> str:
        """Give a subquery for the failing rows."""
        raise NotImplementedError

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        nulls = any_null(self.skips_nulls_of())
        evaluated, null_rows = one_row(
            con, f"SELECT count(*), count(*) FILTER ({nulls}) FROM {self.rows(scope)} WHERE NOT {_PUBLISHED}"
        )
        return _sampled(con, self.failing(con, scope), evaluated, null_rows)


def _sampled(con: Connection, failing: str, evaluated: int, null_rows: int = 0) -> Measurement:
    """Count the rows of the subquery `failing`, and keep the first few."""
    counted = f"SELECT *, count(*) OVER () AS {_FAILING} FROM {failing}"
    sample = records(con, f"{counted} ORDER BY ALL LIMIT {SAMPLE_ROWS}")
    count = max((row.pop(_FAILING) for row in sample), default=0)
    return Measurement(failing_rows=count, evaluated_rows=evaluated, null_rows=null_rows, sample=sample)


class ExtraCopies(FailingRows):
    """Fails the rows that repeat an earlier one. With `quarantine`, only the first copy is clean."""

    dimension: Dimension = "uniqueness"
    quarantine: bool = False

    @model_validator(mode="after")
    def _quarantines_within_a_day(self) -> Self:
        if self.quarantine and self.scope == "dataset":
            raise ValueError(
                "a check on the whole dataset cannot quarantine; add another for the day's copies"
            )
        return self

    def copies(self, scope: Scope) -> str:
        """Give a subquery for the failing rows."""
        raise NotImplementedError

    def failing(self, con: Connection, scope: Scope) -> str:
        return self.copies(scope)

    def detail(self, measured: Measurement) -> str:
        days = sorted({row[EARLIER_DAY] for row in measured.sample if row.get(EARLIER_DAY)})
        return f"already published on {', '.join(days)}" if days and self.scope == "dataset" else ""

    def _extra_copies(self, scope: Scope, key: list[str], among: str, latest: str | None = None) -> str:
        """Select all but one row of each key: the published one, or else the `latest`, or else the first."""
        newest_first = [f"{scope.in_time_order(latest)} DESC NULLS LAST"] if latest else []
        order = ", ".join([f"{_PUBLISHED} DESC", *newest_first, *scope.positions])
        same = idents(scope.with_offsets(key))
        shown = idents(dict.fromkeys([*scope.positions, *key, *filter(None, [latest])]))
        if scope.published and scope.published_on:
            day = f"if({_PUBLISHED}, {scope.published_on}, NULL)"
            shown += f", min({day}) OVER (PARTITION BY {same}) AS {EARLIER_DAY}"
        return f"""SELECT {shown} FROM {self.rows(scope)} WHERE {among}
            QUALIFY row_number() OVER (PARTITION BY {same} ORDER BY {order}) > 1 AND NOT {_PUBLISHED}"""


class FirstCopy(RowCheck):
    """The row check that replaces an `ExtraCopies` check with `quarantine`. Only row checks can quarantine."""

    kind: str = "first_copy"
    of: ExtraCopies
    declarable = False

    @classmethod
    def standing_for(cls, check: Check) -> Check:
        if not (isinstance(check, ExtraCopies) and check.quarantine):
            return check
        return cls(**{key: getattr(check, key) for key in Check.model_fields}, of=check, quarantine=True)

    def named_columns(self) -> list[str]:
        return self.of.named_columns()

    def holds(self, scope: Scope) -> str:
        # A subquery rather than a window, which would change the order of the rows.
        first = f"{POSITION_TEXT} NOT IN (SELECT {POSITION_TEXT} FROM {self.of.copies(scope)})"
        return f"CASE WHEN NOT {any_null(self.of.skips_nulls_of())} THEN {first} END"

    def expectation(self) -> str:
        return self.of.expectation()


class UniqueColumns(HasColumns, ExtraCopies):
    by: Names = []
    keep_latest: str | None = None  # the column that tells which version of a row is the newest

    @model_validator(mode="after")
    def _keeps_the_latest_within_a_day(self) -> Self:
        if self.keep_latest and self.scope == "dataset":
            raise ValueError(
                "keep_latest cannot replace a row that another day has published; leave out `scope`"
            )
        return self

    @property
    def key(self) -> list[str]:
        return list(dict.fromkeys([*self.by, *self.columns]))

    def skips_nulls_of(self) -> list[str]:
        return self.columns

    def copies(self, scope: Scope) -> str:
        key, has_null = self.key, any_null(self.columns)
        # Of the published rows, only those that share a key with the new ones need sorting.
        shared = f"hash({idents(key)}) IN (SELECT hash({idents(key)}) FROM {scope.rows})"
        among = f"NOT {has_null} AND {shared if scope.published else 'true'}"
        query = self._extra_copies(scope, key, among, self.keep_latest)
        if self.nulls == "fail":
            query += f""" UNION ALL BY NAME SELECT {idents([*scope.positions, *key])} FROM {self.rows(scope)}
                WHERE {has_null} AND NOT {_PUBLISHED}"""
        return f"({query})"

    def expectation(self) -> str:
        each = f" for each {', '.join(self.by)}" if self.by else ""
        kept = f", keeping the latest by {self.keep_latest}" if self.keep_latest else ""
        whole = " over the whole dataset" if self.scope == "dataset" else ""
        return f"{', '.join(self.columns)} is unique{each}{whole}{kept}"


class Unique(UniqueColumns):
    """No two rows share the columns' values. The extra copies fail."""

    kind: Literal["unique"] = "unique"


class PrimaryKey(UniqueColumns):
    """Unique, and never null."""

    kind: Literal["primary_key"] = "primary_key"
    nulls: Literal["fail"] = "fail"


class NoDuplicateRows(ExtraCopies):
    """No row repeats another in every column. The extra copies fail."""

    kind: Literal["no_duplicate_rows"] = "no_duplicate_rows"

    def _columns(self, scope: Scope) -> list[str]:
        return [column for column in scope.columns if column not in scope.derived_from]

    def copies(self, scope: Scope, among: str = "true") -> str:
        return f"({self._extra_copies(scope, [*self._columns(scope), *scope.unreadable_text], among)})"

    def failing(self, con: Connection, scope: Scope) -> str:
        return self.copies(scope, self._suspects(con, scope)[1] or "false")

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        rows, suspects = self._suspects(con, scope)
        if suspects is None:
            return Measurement(evaluated_rows=rows)
        return _sampled(con, self.copies(scope, suspects), rows)

    def _suspects(self, con: Connection, scope: Scope) -> tuple[int, str | None]:
        """Count the rows, and give SQL that is true for those that may be copies, or None if none may.

        A row is a suspect if a hash of a few of its columns repeats. Sorting the hashes in NumPy takes a tenth of
        the time of grouping them in DuckDB, but needs them all in memory.
        """
        columns, rows = self._columns(scope), self.rows(scope)
        times = [column for column in columns if scope.columns[column] == "TIMESTAMP"]
        numbers = [column for column in columns if scope.columns[column] == "DOUBLE"]
        digest = f"hash({idents([*times[:2], *numbers[:2]] if times else columns)})"
        if scope.row_count and self.judges_every_row(scope) and not scope.published:
            judged = in_all = scope.row_count
        else:
            judged, in_all = one_row(con, f"SELECT count(*) FILTER (NOT {_PUBLISHED}), count(*) FROM {rows}")
        if in_all <= _MAX_SORTED_HASHES:
            hashes = con.execute(f"SELECT {digest} AS digest FROM {rows}").fetchnumpy()["digest"]
            hashes.sort()
            repeated = hashes[1:][hashes[1:] == hashes[:-1]]
            if len(repeated) <= _MAX_LISTED_HASHES:
                listed = ", ".join(f"{each}::UBIGINT" for each in repeated.tolist())
                return judged, f"{digest} IN ({listed})" if listed else None
        return judged, f"{digest} IN (SELECT {digest} FROM {rows} GROUP BY ALL HAVING count(*) > 1)"

    def expectation(self) -> str:
        return "no row repeats another"


class Query(FailingRows):
    """Any SQL query that selects failing rows. It reads the rows being judged as `this`."""

    kind: Literal["query"] = "query"
    query: str

    def columns_used(self, scope: Scope) -> list[str]:
        return names_in(self.query, scope.columns)

    def failing(self, con: Connection, scope: Scope) -> str:
        this = f"SELECT COLUMNS(lambda c: NOT starts_with(c, '{INTERNAL_PREFIX}')) FROM {self.rows(scope)}"
        return f"(WITH this AS ({this}) FROM {bracket(self.query)})"

    def expectation(self) -> str:
        return f"no rows from: {' '.join(self.query.split())}"

"""Checks on a table or its groups: a measure with bounds, or a query for the failing rows."""

from typing import ClassVar, Literal

from pydantic import Field

from cityflow_dq.checks.base import Bounded, Check, Dimension, HasColumns, Names, Scope
from cityflow_dq.results import Measurement
from cityflow_dq.sql import (
    INTERNAL_PREFIX,
    Connection,
    bracket,
    ident,
    idents,
    one_row,
    records,
    scalar,
)

SAMPLE_ROWS = 5
_PUBLISHED = f"{INTERNAL_PREFIX}published"


class TableCheck(Check):
    """Judges many rows at once: the day's, or with `scope: dataset` all that would then be published."""

    scope: Literal["day", "dataset"] = "day"

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        raise NotImplementedError

    def rows(self, scope: Scope) -> str:
        """The rows that it judges, as a subquery."""
        rows = f"SELECT *, false AS {_PUBLISHED} FROM {scope.rows}"
        if self.scope == "dataset" and scope.published:
            rows += f" UNION ALL BY NAME SELECT *, true AS {_PUBLISHED} FROM {scope.published}"
        return f"(FROM ({rows}) WHERE {self.applies} AND NOT {scope.unreadable(self.named_columns())})"


def _any_null(columns: list[str]) -> str:
    return "(" + (" OR ".join(f"{ident(column)} IS NULL" for column in columns) or "false") + ")"


class Measure(Bounded, TableCheck):
    """An aggregate that lies within bounds, for the table or for each group of `by`."""

    by: Names = []

    def aggregate(self) -> str:
        raise NotImplementedError

    def subject(self) -> str:
        raise NotImplementedError

    def skips_nulls_of(self) -> list[str]:
        return []

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        value, nulls = f"{INTERNAL_PREFIX}value", f"{INTERNAL_PREFIX}nulls"
        keys = "".join(f"{ident(column)}, " for column in self.by)
        strict = f"{nulls} > 0" if self.nulls == "fail" else "false"
        groups = f"""
            SELECT *, coalesce(NOT ({self.within(value)}), false) OR {strict} AS {INTERNAL_PREFIX}failed
            FROM (SELECT {keys} nullif(({self.aggregate()})::DOUBLE, 'NaN') AS {value},
                         count(*) FILTER ({_any_null(self.skips_nulls_of())}) AS {nulls}
                  FROM {self.rows(scope)} GROUP BY ALL)"""
        failing, evaluated, null_rows, only = one_row(
            con,
            f"""SELECT count(*) FILTER ({INTERNAL_PREFIX}failed),
                       count(*) FILTER ({value} IS NOT NULL OR {INTERNAL_PREFIX}failed),
                       coalesce(sum({nulls}), 0), any_value({value}) FROM ({groups})""",
        )
        found = Measurement(
            failing_rows=failing, evaluated_rows=evaluated, null_rows=null_rows, unit="groups"
        )
        if not self.by and only is not None:
            found.value = only
            found.message = f"{self.subject()} is {only:,.10g}; expected {self.bounds}"
            found.message += f", with no nulls ({null_rows:,} found)" if self.nulls == "fail" else ""
        elif failing and self.by:
            failed = f"FROM ({groups}) WHERE {INTERNAL_PREFIX}failed ORDER BY ALL LIMIT {SAMPLE_ROWS}"
            found.sample = records(con, f"SELECT {keys} {value} AS {ident(self.kind)} {failed}")
        return found

    def expectation(self) -> str:
        each = f" for each {', '.join(self.by)}" if self.by else ""
        return f"{self.subject()} is {self.bounds}{each}"


class RowCount(Measure):
    """The number of rows. Unlike the other kinds it judges an empty table: its count is 0."""

    kind: Literal["row_count"] = "row_count"
    dimension: Dimension = "completeness"

    def aggregate(self) -> str:
        return "count(*)"

    def subject(self) -> str:
        return "the row count"


class RowCountRatio(Measure):
    """The number of rows divided by a lookup's; by default they are equal."""

    kind: Literal["row_count_ratio"] = "row_count_ratio"
    dimension: Dimension = "completeness"
    lookup: str
    min: int | float | None = 1
    max: int | float | None = 1

    def aggregate(self) -> str:
        return f"count(*) / (SELECT count(*) FROM {ident(self.lookup)})"

    def subject(self) -> str:
        return f"the row count over that of {self.lookup}"


class ColumnMeasure(Measure):
    column: str
    template: ClassVar[str]
    noun: ClassVar[str]

    def aggregate(self) -> str:
        return self.template.format(ident(self.column))

    def subject(self) -> str:
        return f"the {self.noun} of {self.column}"

    def skips_nulls_of(self) -> list[str]:
        return [self.column]


class NullCount(ColumnMeasure):
    """The number of nulls."""

    kind: Literal["null_count"] = "null_count"
    dimension: Dimension = "completeness"
    template, noun = "sum(({} IS NULL)::INT)", "null count"


class NullShare(ColumnMeasure):
    """The share of nulls, from 0 to 1."""

    kind: Literal["null_share"] = "null_share"
    dimension: Dimension = "completeness"
    template, noun = "sum(({} IS NULL)::INT) / count(*)", "null share"


class DistinctCount(ColumnMeasure):
    """The number of different values, nulls aside."""

    kind: Literal["distinct_count"] = "distinct_count"
    template, noun = "nullif(count(DISTINCT {}), 0)", "distinct count"


class Sum(ColumnMeasure):
    """The sum, to nine decimal places, so that 0.1 + 0.2 is 0.3."""

    kind: Literal["sum"] = "sum"
    template, noun = "round(fsum({}), 9)", "sum"


class Mean(ColumnMeasure):
    """The mean, to nine decimal places."""

    kind: Literal["mean"] = "mean"
    template, noun = "round(favg({}), 9)", "mean"


class Min(ColumnMeasure):
    """The lowest number."""

    kind: Literal["min"] = "min"
    template, noun = "min({})", "minimum"


class Max(ColumnMeasure):
    """The highest number."""

    kind: Literal["max"] = "max"
    template, noun = "max({})", "maximum"


class StdDev(ColumnMeasure):
    """The sample standard deviation."""

    kind: Literal["stddev"] = "stddev"
    template, noun = "round(stddev_samp({}), 9)", "standard deviation"


class Quantile(ColumnMeasure):
    """A quantile, interpolated between the two nearest values."""

    kind: Literal["quantile"] = "quantile"
    quantile: float = Field(ge=0, le=1)

    def aggregate(self) -> str:
        return f"quantile_cont({ident(self.column)}::DOUBLE, {self.quantile})"

    def subject(self) -> str:
        return f"the {self.quantile:g} quantile of {self.column}"


class Correlation(ColumnMeasure):
    """Pearson's correlation with the `other` column."""

    kind: Literal["correlation"] = "correlation"
    other: str

    def aggregate(self) -> str:
        return f"round(corr({ident(self.column)}, {ident(self.other)}), 9)"

    def subject(self) -> str:
        return f"the correlation of {self.column} and {self.other}"

    def skips_nulls_of(self) -> list[str]:
        return [self.column, self.other]


class FailingRows(TableCheck):
    """A query that selects the failing rows."""

    def failing(self, con: Connection, scope: Scope) -> str:
        raise NotImplementedError

    def skips_nulls_of(self) -> list[str]:
        return []

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        nulls = _any_null(self.skips_nulls_of())
        evaluated, null_rows = one_row(
            con, f"SELECT count(*), count(*) FILTER ({nulls}) FROM {self.rows(scope)} WHERE NOT {_PUBLISHED}"
        )
        query = self.failing(con, scope)
        failing = scalar(con, f"SELECT count(*) FROM {query}")
        sample = records(con, f"FROM {query} ORDER BY ALL LIMIT {SAMPLE_ROWS}") if failing else []
        return Measurement(failing_rows=failing, evaluated_rows=evaluated, null_rows=null_rows, sample=sample)

    def _extra_copies(self, scope: Scope, key: list[str], among: str) -> str:
        """The rows after the first with each key. What is published came first."""
        order = ", ".join([f"{_PUBLISHED} DESC", *scope.positions])
        return f"""SELECT {idents([*scope.positions, *key])} FROM {self.rows(scope)} WHERE {among}
            QUALIFY row_number() OVER (PARTITION BY {idents(key)} ORDER BY {order}) > 1 AND NOT {_PUBLISHED}"""


class UniqueColumns(HasColumns, FailingRows):
    dimension: Dimension = "uniqueness"
    by: Names = []

    def skips_nulls_of(self) -> list[str]:
        return self.columns

    def failing(self, con: Connection, scope: Scope) -> str:
        key, has_null = list(dict.fromkeys([*self.by, *self.columns])), _any_null(self.columns)
        # Of the published rows, only those that share a key with the day need sorting.
        shared = f"hash({idents(key)}) IN (SELECT hash({idents(key)}) FROM {scope.rows})"
        query = self._extra_copies(scope, key, f"NOT {has_null} AND {shared if scope.published else 'true'}")
        if self.nulls == "fail":
            query += f""" UNION ALL SELECT {idents([*scope.positions, *key])} FROM {self.rows(scope)}
                WHERE {has_null} AND NOT {_PUBLISHED}"""
        return f"({query})"

    def expectation(self) -> str:
        each = f" for each {', '.join(self.by)}" if self.by else ""
        whole = " over all days" if self.scope == "dataset" else ""
        return f"{', '.join(self.columns)} is unique{each}{whole}"


class Unique(UniqueColumns):
    """No two rows share the columns' values. The extra copies fail."""

    kind: Literal["unique"] = "unique"


class PrimaryKey(UniqueColumns):
    """Unique, and never null."""

    kind: Literal["primary_key"] = "primary_key"
    nulls: Literal["fail"] = "fail"


class NoDuplicateRows(FailingRows):
    """No row repeats another in every column. The extra copies fail."""

    kind: Literal["no_duplicate_rows"] = "no_duplicate_rows"
    dimension: Dimension = "uniqueness"

    def failing(self, con: Connection, scope: Scope) -> str:
        columns = [column for column in scope.columns if column not in scope.derived_from]
        times = [column for column in columns if scope.columns[column] == "TIMESTAMP"]
        numbers = [column for column in columns if scope.columns[column] == "DOUBLE"]
        # Exact, and cheap: whole rows are compared only where a hash of a few telling columns repeats.
        digest = f"hash({idents([*times[:2], *numbers[:2]] if times else columns)})"
        repeated = f"{INTERNAL_PREFIX}repeated"
        con.execute(
            f"""CREATE OR REPLACE TEMP TABLE {repeated} AS
                SELECT {digest} FROM {self.rows(scope)} GROUP BY ALL HAVING count(*) > 1"""
        )
        among = (
            f"{digest} IN (FROM {repeated})" if scalar(con, f"SELECT count(*) FROM {repeated}") else "false"
        )
        return f"({self._extra_copies(scope, [*columns, *scope.unreadable_text], among)})"

    def expectation(self) -> str:
        return "no row repeats another"


class Query(FailingRows):
    """Any SQL query that selects failing rows. It reads the rows being judged as `this`."""

    kind: Literal["query"] = "query"
    query: str

    def failing(self, con: Connection, scope: Scope) -> str:
        this = f"SELECT COLUMNS(lambda c: NOT starts_with(c, '{INTERNAL_PREFIX}')) FROM {self.rows(scope)}"
        return f"(WITH this AS ({this}) FROM {bracket(self.query)})"

    def expectation(self) -> str:
        return f"no rows from: {' '.join(self.query.split())}"

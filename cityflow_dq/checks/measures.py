"""Checks on a table or its groups: an aggregate that lies within bounds."""

import math
from decimal import Decimal
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from cityflow_dq.checks.base import NUMERIC, Bounded, Dimension, Names, Scope, Share
from cityflow_dq.checks.tables import SAMPLE_ROWS, TableCheck, any_null
from cityflow_dq.quotes import quote_figure
from cityflow_dq.results import Measurement
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, ident, idents, literal, one_row, records


def decimal_aggregate(function: str, column: str, scale: int, places: int) -> str:
    """Give SQL that aggregates a decimal of this `scale` without floats. A mean or median is rounded to `places`."""
    if function == "median":
        lower, upper = (
            f"{sign}quantile_disc({sign}{column}::DECIMAL(38, {scale}), 0.5)" for sign in ("", "-")
        )
        return f"(({lower} + {upper}) * 0.5)::DECIMAL(38, {places})"
    if function != "mean":
        return f"{function}({column})"
    # DuckDB divides decimals as floats, so this divides whole numbers, and rounds a half away from zero.
    units, rows = f"replace(sum({column})::VARCHAR, '.', '')::HUGEINT", f"count({column})"
    mean = f"({units} * {2 * 10 ** (places - scale)} + sign({units}) * {rows}) // (2 * nullif({rows}, 0))"
    return f"(({mean})::DECIMAL(38, 0) * {literal(Decimal(1).scaleb(-places))})"


class Measure(Bounded, TableCheck):
    """An aggregate that lies within bounds, for the table or for each group of `by`."""

    by: Names = []

    @property
    def reveals_values(self) -> bool:
        """Whether the aggregate can be one row's value, as a maximum is, or the sum of a group of one."""
        return self.kind in ("sum", "mean", "min", "max", "quantile")

    def aggregate(self) -> str:
        raise NotImplementedError

    def exact_aggregate(self, scope: Scope) -> str | None:
        """Give SQL to use in place of `aggregate`, where that would lose a decimal's digits or a time's offset."""
        return None

    def subject(self) -> str:
        """Name the aggregate for a message, as in "the sum of amount"."""
        raise NotImplementedError

    def measure(self, con: Connection, scope: Scope) -> Measurement:
        value, nulls = f"{INTERNAL_PREFIX}value", f"{INTERNAL_PREFIX}nulls"
        keys = "".join(f"{ident(column)}, " for column in self.by)
        strict = f"{nulls} > 0" if self.nulls == "fail" else "false"
        exact = self.exact_aggregate(scope)
        aggregate = exact or f"nullif(({self.aggregate()})::DOUBLE, 'NaN')"
        groups = f"""
            SELECT *, coalesce(NOT ({self.within(value)}), false) OR {strict} AS {INTERNAL_PREFIX}failed
            FROM (SELECT {keys} {aggregate} AS {value},
                         count(*) FILTER ({any_null(self.skips_nulls_of())}) AS {nulls}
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
            found.value = float(only) if math.isfinite(only) else None
            figure = f"{only:{',' if exact else ',.10g'}}"
            if self.reveals_values:
                figure = quote_figure(figure, *self.skips_nulls_of())
            found.message = f"{self.subject()} is {figure}; expected {self.bounds}"
            found.message += f", with no nulls ({null_rows:,} found)" if self.nulls == "fail" else ""
        elif not evaluated and not self.by:
            found.message = f"there are too few values for {self.subject()}"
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

    @model_validator(mode="before")
    @classmethod
    def _equal_by_default(cls, value: Any) -> Any:
        unbounded = isinstance(value, dict) and value.get("min") is None and value.get("max") is None
        return value | {"min": 1, "max": 1} if unbounded else value

    def aggregate(self) -> str:
        return f"count(*) / (SELECT count(*) FROM {ident(self.lookup)})"

    def subject(self) -> str:
        return f"the row count over that of {self.lookup}"


class ColumnMeasure(Measure):
    column: str
    template: ClassVar[str]  # the aggregate's SQL, with {} for the column
    noun: ClassVar[str]  # its name in messages
    column_types: ClassVar[tuple[str, ...]] = NUMERIC

    def aggregate(self) -> str:
        return self.template.format(ident(self.column))

    def exact_aggregate(self, scope: Scope) -> str | None:
        places = scope.decimals.get(self.column)
        if places is None or self.kind not in ("sum", "mean", "min", "max"):
            return None
        return decimal_aggregate(self.kind, ident(self.column), places, max(places, 9))

    def subject(self) -> str:
        return f"the {self.noun} of {self.column}"

    def skips_nulls_of(self) -> list[str]:
        return [self.column]


class NullCount(ColumnMeasure):
    """The number of nulls."""

    kind: Literal["null_count"] = "null_count"
    dimension: Dimension = "completeness"
    template, noun = "sum(({} IS NULL)::INT)", "null count"
    column_types = ()


class NullShare(ColumnMeasure):
    """The share of nulls."""

    kind: Literal["null_share"] = "null_share"
    dimension: Dimension = "completeness"
    min: Share | None = None
    max: Share | None = None
    template, noun = "sum(({} IS NULL)::INT) / count(*)", "null share"
    column_types = ()


class DistinctCount(ColumnMeasure):
    """The number of different values, nulls aside."""

    kind: Literal["distinct_count"] = "distinct_count"
    template, noun = "nullif(count(DISTINCT {}), 0)", "distinct count"
    column_types = ()

    def exact_aggregate(self, scope: Scope) -> str | None:
        if self.column not in scope.offsets:
            return None
        instant = f"({idents(scope.with_offsets([self.column]))})"
        return self.template.format(f"if({ident(self.column)} IS NULL, NULL, {instant})")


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
    quantile: Share

    def aggregate(self) -> str:
        return f"round(quantile_cont({ident(self.column)}::DOUBLE, {self.quantile}), 9)"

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

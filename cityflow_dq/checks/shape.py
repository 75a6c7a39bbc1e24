"""Checks on a table's columns and their types."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from cityflow_dq.checks.base import Bounded, Check, Dimension, Scope
from cityflow_dq.results import Measurement

ColumnType = Literal[
    "integer", "number", "text", "boolean", "date", "timestamp", "integer_list", "number_list", "text_list"
]
DUCKDB_TYPES: dict[ColumnType, str] = {
    "integer": "BIGINT",
    "number": "DOUBLE",
    "text": "VARCHAR",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "integer_list": "BIGINT[]",
    "number_list": "DOUBLE[]",
    "text_list": "VARCHAR[]",
}


def type_name(duckdb_type: str) -> str:
    """A DuckDB type in a contract's words, where there is one for it."""
    if duckdb_type.endswith("[]"):
        return f"{type_name(duckdb_type[:-2])}_list"
    if duckdb_type.endswith(("INT", "INTEGER")):
        return "integer"
    if duckdb_type.startswith(("DOUBLE", "FLOAT", "DECIMAL")):
        return "number"
    if duckdb_type.startswith("TIMESTAMP"):
        return "timestamp"
    return "text" if duckdb_type.startswith(("VARCHAR", "ENUM")) else duckdb_type.lower()


class ShapeCheck(Check):
    dimension: Dimension = "schema"
    where: None = None

    def measure(self, scope: Scope) -> Measurement:
        hidden = scope.absent | set(scope.derived_from) if scope.is_source else frozenset()
        return self.compare({name: type_name(t) for name, t in scope.columns.items() if name not in hidden})

    def compare(self, found: dict[str, str]) -> Measurement:
        raise NotImplementedError


def _any_type(columns: Any) -> Any:
    return dict.fromkeys(map(str, columns)) if isinstance(columns, list) else columns


class Columns(ShapeCheck):
    """The table's columns contain, equal or are a subset of these, with these types where given."""

    kind: Literal["columns"] = "columns"
    columns: Annotated[
        dict[str, ColumnType | None],
        BeforeValidator(_any_type, json_schema_input_type=dict[str, ColumnType | None] | list[str]),
    ]
    match: Literal["contains", "equals", "subset_of"] = "contains"

    def named_columns(self) -> list[str]:
        return []  # they need not be the contract's

    def compare(self, found: dict[str, str]) -> Measurement:
        problems = [
            f"{name} is {found[name]}, not {wanted}"
            for name, wanted in self.columns.items()
            if wanted and found.get(name, wanted) != wanted
        ]
        if self.match != "subset_of":
            problems += [f"{name} is missing" for name in self.columns if name not in found]
        if self.match != "contains":
            problems += [f"{name} is not expected" for name in found if name not in self.columns]
        evaluated = len({*found, *self.columns})
        return Measurement(
            failing_rows=len(problems), evaluated_rows=evaluated, unit="columns", message="; ".join(problems)
        )

    def expectation(self) -> str:
        verb = {"contains": "include", "equals": "are exactly", "subset_of": "are among"}[self.match]
        return f"the columns {verb} {', '.join(self.columns)}"


class ColumnCount(Bounded, ShapeCheck):
    """The number of columns lies within bounds."""

    kind: Literal["column_count"] = "column_count"

    def compare(self, found: dict[str, str]) -> Measurement:
        count = len(found)
        outside = count < (self.min or 0) or (self.max is not None and count > self.max)
        message = f"there are {count} columns; expected {self.bounds}"
        return Measurement(
            failing_rows=outside, evaluated_rows=1, unit="tables", value=count, message=message
        )

    def expectation(self) -> str:
        return f"the number of columns is {self.bounds}"

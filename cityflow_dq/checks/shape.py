"""The contract's column types, and the checks on a table's columns and their types."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, WithJsonSchema

from cityflow_dq.checks.base import Bounded, Check, Dimension, Scope, did_you_mean
from cityflow_dq.results import Measurement

DUCKDB_TYPES = {
    "integer": "BIGINT",
    "number": "DOUBLE",
    "text": "VARCHAR",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "integer_list": "BIGINT[]",
    "number_list": "DOUBLE[]",
    "text_list": "VARCHAR[]",
    "json": "JSON",
    "binary": "BLOB",
}
MAX_DECIMAL_DIGITS = 38
_DECIMAL = r"decimal\( *(\d+) *, *(\d+) *\)"
TYPE_SCHEMA = {"anyOf": [{"enum": list(DUCKDB_TYPES)}, {"type": "string", "pattern": f"^{_DECIMAL}$"}]}


def decimal_digits(type_: str) -> tuple[int, int] | None:
    """Read the precision and scale of a decimal type, in a contract's spelling or DuckDB's."""
    found = re.fullmatch(_DECIMAL, type_, re.IGNORECASE)
    return (int(found[1]), int(found[2])) if found else None


def _column_type(value: object) -> str:
    if digits := decimal_digits(str(value)):
        precision, scale = digits
        if not (1 <= precision <= MAX_DECIMAL_DIGITS and scale <= precision):
            raise ValueError(f"in decimal(P,S), P is from 1 to {MAX_DECIMAL_DIGITS} and S is at most P")
        return f"decimal({precision},{scale})"
    if str(value).lower().startswith("decimal"):
        raise ValueError("a decimal needs its digits and places, in quotes, such as 'decimal(12,2)'")
    if not isinstance(value, str) or value not in DUCKDB_TYPES:
        names = ", ".join(map(repr, DUCKDB_TYPES))
        raise ValueError(f"it should be {names} or 'decimal(P,S)'{did_you_mean(value, DUCKDB_TYPES)}")
    return value


ColumnType = Annotated[str, BeforeValidator(_column_type), WithJsonSchema(TYPE_SCHEMA)]


def duckdb_type(type_: ColumnType) -> str:
    return DUCKDB_TYPES.get(type_, type_.upper())


def type_name(duckdb_type: str) -> str:
    """Name a DuckDB type as a contract would, if it can. A decimal counts as a number."""
    if duckdb_type.endswith("[]"):
        return f"{type_name(duckdb_type[:-2])}_list"
    if duckdb_type.endswith(("INT", "INTEGER")):
        return "integer"
    if duckdb_type.startswith(("DOUBLE", "FLOAT", "DECIMAL")):
        return "number"
    if duckdb_type == "BLOB":
        return "binary"
    if duckdb_type.startswith("TIMESTAMP"):
        return "timestamp"
    return "text" if duckdb_type.startswith(("VARCHAR", "ENUM")) else duckdb_type.lower()


class ShapeCheck(Check):
    dimension: Dimension = "schema"
    where: None = None

    def measure(self, scope: Scope) -> Measurement:
        hidden = scope.absent | set(scope.derived_from) if scope.is_source else frozenset()
        return self.compare({name: of for name, of in scope.columns.items() if name not in hidden})

    def compare(self, found: dict[str, str]) -> Measurement:
        """Judge the columns, given with their DuckDB types."""
        raise NotImplementedError


def _shown_type(of: str) -> str:
    return of.lower() if decimal_digits(of) else type_name(of)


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
            f"{name} is {_shown_type(found[name])}, not {wanted}"
            for name, wanted in self.columns.items()
            if wanted and name in found and wanted not in (type_name(found[name]), _shown_type(found[name]))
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

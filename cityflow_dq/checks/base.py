"""What every check has, and the registry of kinds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from difflib import get_close_matches
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from cityflow_dq.results import Measurement
from cityflow_dq.sql import BROKEN_LINE, UNREADABLE, ident, literal, names_in, plain
from cityflow_dq.sql_guard import bracket

Dimension = Literal[
    "schema",
    "completeness",
    "validity",
    "accuracy",
    "consistency",
    "uniqueness",
    "integrity",
    "timeliness",
    "reconciliation",
]


class Model(BaseModel):
    """A part of a contract."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def stated_keys(model: Model) -> list[str]:
    """List the keys that differ from their defaults, and `kind`."""
    return [
        key
        for key, declared in type(model).model_fields.items()
        if key == "kind"
        or getattr(model, key) != declared.get_default(call_default_factory=True, validated_data={})
    ]


def stated_settings(value: Any) -> Any:
    """Give a part of a contract as the plain mappings and lists that would declare it, without defaults."""
    if isinstance(value, Model):
        fields = type(value).model_fields
        return {fields[key].alias or key: stated_settings(getattr(value, key)) for key in stated_keys(value)}
    if isinstance(value, dict):
        return {key: stated_settings(each) for key, each in value.items()}
    return list(map(stated_settings, value)) if isinstance(value, list) else value


# What SQL, pandas and dbt call some of our words. A search for similar spellings would not find these.
_OTHER_WORDS = {
    "integer": ("int", "bigint", "int64", "long"),
    "number": ("float", "float64", "double", "decimal", "numeric"),
    "text": ("str", "string", "varchar"),
    "timestamp": ("datetime",),
    "foreign_key": ("relationships",),
    "pattern": ("regex",),
    "range": ("between",),
    "warn_above": ("severity", "warn_if"),
    "fail_above": ("error_if", "mostly", "threshold"),
}


def did_you_mean(word: object, options: Iterable[str]) -> str:
    by_lower, given = {option.lower(): option for option in options}, str(word).lower()
    ours = [key for key, others in _OTHER_WORDS.items() if given in others and key in by_lower]
    close = ours or get_close_matches(given, by_lower, n=1)
    return f" (did you mean {by_lower[close[0]]!r}?)" if close else ""


def as_percent(share: Decimal) -> str:
    return f"{(share * 100).normalize():f}%"


def _threshold(value: object) -> int | str:
    """Read a threshold as a count, or as a percentage in text, which keeps it exact."""
    if isinstance(value, float) and 0 <= value < 1:
        value = as_percent(Decimal(str(value))) if value else 0
    text = str(value).replace(" ", "")
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"[0-9]*\.?[0-9]+%", text) and Decimal(text[:-1]) <= 100:
        return text
    raise ValueError(f"{value!r} is neither a count (3) nor a share (0.1%)")


def _share(value: object) -> float:
    found = re.fullmatch(r"([0-9]*\.?[0-9]+(?:e-[0-9]+)?) *(%?)", str(value))
    if not found or (share := float(Decimal(found[1]) / (100 if found[2] else 1))) > 1:
        raise ValueError(f"{value!r} is not a share: give one from 0 to 1, or from 0% to 100%")
    return share


def _exact_number(value: object) -> object:
    """Take a number in quotes as a decimal, if a float would change it."""
    is_number = isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]+\.[0-9]+", value)
    return Decimal(str(value)) if is_number and isinstance(plain(Decimal(str(value))), str) else value


Number = Annotated[int | float | Decimal, BeforeValidator(_exact_number)]
Share = Annotated[float, BeforeValidator(_share, json_schema_input_type=float | str)]
Threshold = Annotated[int | str, BeforeValidator(_threshold, json_schema_input_type=int | float | str)]
Names = Annotated[
    list[str],
    BeforeValidator(lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=str | list[str]),
]


def exceeds(threshold: int | str | None, failing: int, evaluated: int) -> bool:
    """Tell, on exact counts, whether the failures are above a threshold. Being at it is not above it."""
    if isinstance(threshold, str):
        return failing * 100 > Fraction(threshold[:-1]) * evaluated
    return threshold is not None and failing > threshold


@dataclass(frozen=True)
class Scope:
    """The rows that a check judges, and what its SQL may rely on."""

    rows: str  # a table or subquery, to follow FROM
    columns: Mapping[str, str]  # name to DuckDB type, without bookkeeping
    now: datetime  # aware, in the contract's zone
    derived_from: Mapping[str, list[str]] = field(default_factory=dict)  # a derived column's source columns
    lookup_keys: Mapping[str, list[str]] = field(default_factory=dict)
    lookup_offsets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # each lookup's `offsets`
    absent: frozenset[str] = frozenset()  # optional columns that the source lacked
    is_source: bool = False  # the rows as they arrived, where derived columns are not yet stored
    positions: tuple[str, ...] = ()  # `source_file` and `source_row`, if the rows have them
    published: str | None = None  # the other partitions' rows, for a check on the whole dataset
    published_on: str | None = None  # SQL for the date of a published row, or for the key of its hour
    row_count: int | None = None  # where it is already known
    all_readable: bool = False  # no row has an unreadable value, which makes the checks' SQL simpler
    decimals: Mapping[str, int] = field(default_factory=dict)  # the exact columns, and their decimal places
    offsets: Mapping[str, str] = field(default_factory=dict)  # a time column's hidden column of UTC offsets
    copies: Mapping[str, str] = field(default_factory=dict)  # a hidden copy, and the column that it follows
    accepted: Mapping[str, str] = field(default_factory=dict)  # by check: SQL for the accepted rows
    rejected: str | None = None  # SQL for the rows that a reviewer rejected
    sensitive: frozenset[str] = frozenset()  # the columns whose values no result may show

    @property
    def unreadable_text(self) -> list[str]:
        """List the column that holds the text of unreadable values, if the rows have it."""
        return [UNREADABLE] if self.positions else []

    def with_offsets(self, columns: Iterable[str]) -> list[str]:
        """Add to each time column its column of UTC offsets, which tells two repeated hours apart."""
        return [each for name in columns for each in (name, self.offsets.get(name)) if each]

    def as_seen_from(self, column: str, other: str) -> str:
        """Give SQL for a time column at the UTC offset of `other`, so that the two compare across a clock change."""
        if column not in self.offsets or other not in self.offsets:
            return ident(column)
        shift = f"coalesce({ident(self.offsets[other])} - {ident(self.offsets[column])}, 0)"
        return f"({ident(column)} + to_seconds({shift}))"

    def in_time_order(self, column: str) -> str:
        """Give SQL that sorts like a column, but puts the two hours that daylight saving repeats in order."""
        if column not in self.offsets:
            return ident(column)
        instant = f"epoch_us({ident(column)}) - {ident(self.offsets[column])} * 1000000::BIGINT"
        return f"coalesce({instant}, epoch_us({ident(column)}::TIMESTAMPTZ))"

    def rewritten(self, new: Mapping[str, str], *, derived: bool = False) -> str:
        """Give a select list of the stored columns, in which those in `new` have that SQL for their value."""
        names = [name for name in self.columns if derived or name not in self.derived_from]
        values = {name: new.get(name, ident(name)) for name in (*names, *self.copies)}
        values |= {copy: values[name] for copy, name in self.copies.items()}
        values |= {name: new.get(name, ident(name)) for name in (*self.positions, *self.unreadable_text)}
        for name, offset in self.offsets.items():  # a time that was changed is a wall-clock time
            is_same = f"{values[name]} = {ident(name)}"
            values[offset] = f"if({is_same}, {ident(offset)}, NULL)" if name in new else ident(offset)
        return ", ".join(
            sql if sql == ident(name) else f"{sql} AS {ident(name)}" for name, sql in values.items()
        )

    def unreadable(self, columns: Iterable[str]) -> str:
        """Give SQL that is true where one of the columns held a value that could not be read."""
        inputs = [source for column in columns for source in self.derived_from.get(column, [column])]
        if self.all_readable or not (inputs and self.positions):
            return "false"
        keys = literal([*inputs, BROKEN_LINE])
        return f"({UNREADABLE} IS NOT NULL AND list_has_any(json_keys({UNREADABLE}), {keys}))"


NUMERIC = ("integer", "number")
KINDS: dict[str, type["Check"]] = {}  # each subclass of Check adds itself, by its `kind`


class Check(Model):
    """A named expectation. A subclass with a `kind` of its own can be written in a contract."""

    kind: str
    dimension: Dimension = "validity"
    description: str = ""
    where: str | None = None
    nulls: Literal["pass", "fail"] = "pass"
    warn_above: Threshold | None = None
    fail_above: Threshold | None = None
    input_of: str | None = None
    output_of: str | None = None
    renamed_from: Names = []

    declarable: ClassVar[bool] = True  # whether a contract may name this kind
    column_types: ClassVar[tuple[str, ...]] = ()  # the types that its columns may have; empty for any

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        kind = cls.model_fields["kind"].default
        if isinstance(kind, str) and cls.declarable:
            KINDS.setdefault(kind, cls)

    @model_validator(mode="after")
    def _has_one_placement(self) -> Self:
        if self.input_of and self.output_of:
            raise ValueError("give input_of or output_of, not both")
        return self

    @property
    def thresholds(self) -> tuple[int | str | None, int | str | None]:
        """Give the warn and fail thresholds in force. With neither given, any failure blocks."""
        if self.warn_above is None and self.fail_above is None:
            return None, 0
        return self.warn_above, self.fail_above

    @property
    def quarantines(self) -> bool:
        """Whether its failing rows are set aside. Only a row check's can be."""
        return False

    @property
    def applies(self) -> str:
        """Give SQL that is true for the rows that the check is about."""
        return f"coalesce({bracket(self.where)}, false)" if self.where else "true"

    def covers(self, scope: Scope) -> str:
        """Give `applies`, less the rows in which `where` reads an unreadable value and would take it for a null."""
        if not self.where:
            return "true"
        return f"({self.applies} AND NOT {scope.unreadable(names_in(self.where, scope.columns))})"

    def constants(self) -> list[Any]:
        """List the values with which its `column` is compared."""
        return []

    def named_columns(self) -> list[str]:
        """List the columns that its settings name, outside free SQL."""
        named: list[str] = []
        for key in ("column", "other", "columns", "by", "keep_latest"):
            value = getattr(self, key, None) or []
            named += [value] if isinstance(value, str) else value
        return named

    def expectation(self) -> str:
        """Say in words what it expects."""
        raise NotImplementedError

    def detail(self, measured: Measurement) -> str:
        """Give the words that follow the count of failing rows in its message."""
        return ""

    def describe(self) -> str:
        return self.description or self.expectation() + (f", where {self.where}" if self.where else "")


IMPLIED_KINDS = ("expect", "query", "when")  # each is implied by the key of its name


def kind_of(check: Mapping[str, Any]) -> Any:
    return check.get("kind") or next((key for key in IMPLIED_KINDS if key in check), None)


def by_kind(value: Any) -> Any:
    """Build the class that a mapping's `kind` names. A bare string is an SQL predicate."""
    if isinstance(value, str):
        value = {"expect": value}
    if isinstance(value, Check):
        return value
    if not isinstance(value, dict):
        raise ValueError("a check is an SQL predicate, or a mapping with `expect` or a `kind`")
    if (kind := kind_of(value)) is None:
        near = [key for key in value if get_close_matches(str(key), ["expect", "kind"])]
        hint = f"; {near[0]!r} is not a key{did_you_mean(near[0], ['expect', 'kind'])}" if near else ""
        raise ValueError(f"a check needs `expect` or a `kind`{hint}")
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}{did_you_mean(kind, KINDS)}")
    return KINDS[kind].model_validate(value)


AnyCheck = Annotated[SerializeAsAny[Check], BeforeValidator(by_kind)]


def bounds_sql(expression: str, low: object, high: object) -> str:
    sides = [(">=", low), ("<=", high)]
    return " AND ".join(f"{expression} {op} {literal(bound)}" for op, bound in sides if bound is not None)


class Bounded(Model):
    """Inclusive bounds, of which at least one is given."""

    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        low, high = self.min, self.max
        if low is None and high is None:
            raise ValueError("give min, max or both")
        if low != low or high != high:
            raise ValueError("a bound cannot be NaN")
        are_comparable = type(low) is type(high) or {type(low), type(high)} <= {int, float, Decimal}
        if low is not None and high is not None and are_comparable and low > high:
            raise ValueError(f"min ({low}) is above max ({high})")
        return self

    def within(self, expression: str) -> str:
        return bounds_sql(expression, self.min, self.max)

    @property
    def bounds(self) -> str:
        if self.min is None:
            return f"at most {self.max}"
        if self.max is None:
            return f"at least {self.min}"
        return f"exactly {self.min}" if self.min == self.max else f"between {self.min} and {self.max}"


class HasColumns(Model):
    """One or more columns; `column: a` is short for `columns: [a]`."""

    columns: Names = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _one_column(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "column" in value and "columns" in value:
            raise ValueError("give column or columns, not both")
        return {"columns" if key == "column" else key: item for key, item in value.items()}

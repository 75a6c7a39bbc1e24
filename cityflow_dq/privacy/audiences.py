"""Who may see which row values."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from cityflow_dq.checks.measures import Measure
from cityflow_dq.checks.tables import EARLIER_DAY, Query
from cityflow_dq.contract import Column, Contract
from cityflow_dq.privacy.columns import declared_columns, sensitive_columns
from cityflow_dq.quotes import HIDDEN, Quote
from cityflow_dq.results import Result
from cityflow_dq.sql import BROKEN_LINE, FAILED_CHECKS, SOURCE_FILE, SOURCE_ROW, UNREADABLE, names_in

Row = dict[str, Any]
Codes = Mapping[str, Sequence[str]]  # by column

_NOT_ROW_VALUES = (SOURCE_FILE, SOURCE_ROW, FAILED_CHECKS, EARLIER_DAY, "row_id")
_TEXT_TYPES = ("text", "text_list", "json", "binary")
_TIME_OR_DECIMAL = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+-]+)?|-?(\d+\.\d+|inf)|nan")
_SHORT_CODE = re.compile(r"null|[A-Z0-9]{1,3}")
_SHAPE_LENGTH = 20  # enough to tell an address from a date
_QUOTED_CHARACTERS = 20  # a message may cut a long value short, so only its start is sought
_SHORTEST_PART = 4  # a shorter value would turn up inside other text by chance


class Audience:
    """Decides which values someone may see. This base class is the change log, which is kept for ever and sees none."""

    def for_result(self, result: Result) -> "Audience":
        """Give the audience whose rules apply to one result."""
        return self

    def hides(self, quoted: Quote) -> bool:
        """Tell whether a value in a sentence is hidden."""
        return True

    def sample(self, result: Result) -> list[Row]:
        """Give a result's sample rows as they may be shown."""
        return []

    def is_sensitive(self, column: str) -> bool:
        """Tell whether even a column's shares, such as that of its negative values, are hidden."""
        return False

    def hides_measure(self, name: str) -> bool:
        """Tell whether a total or another figure of a summary's measure is hidden."""
        return True

    def hides_segment(self, value: str) -> bool:
        """Tell whether `volume` must forget a value that it counts rows by."""
        return True


class Expired(Audience):
    """What an expired partition keeps: its figures, and the counts of short codes, which the monitors still need."""

    def hides(self, quoted: Quote) -> bool:
        return not quoted.is_figure

    def hides_measure(self, name: str) -> bool:
        return False

    def hides_segment(self, value: str) -> bool:
        return not _SHORT_CODE.fullmatch(value)


class Unsearched(Expired):
    """What an erasure leaves of a build whose rows are not stored: no figure that is one row's value."""

    def __init__(self, contract: Contract) -> None:
        measures = (item for summary in contract.summaries.values() for item in summary.measures.items())
        self.row_measures = {name for name, each in measures if each.function in ("min", "max", "median")}

    def hides(self, quoted: Quote) -> bool:
        return True

    def hides_measure(self, name: str) -> bool:
        return name in self.row_measures


class Home(Audience):
    """Those who can read the home see all but the sensitive values."""

    def __init__(self, contract: Contract) -> None:
        self.contract = contract

    @cached_property
    def sensitive(self) -> set[str]:
        return {name.lower() for name in sensitive_columns(self.contract)}

    @cached_property
    def bookkeeping(self) -> set[str]:
        """The keys of a sample that hold no row's value. A table may have a column of its own called row_id."""
        return set(_NOT_ROW_VALUES) - {*self.contract.columns, *self.contract.derived}

    def is_sensitive(self, column: str) -> bool:
        from_any_column = column in ("", BROKEN_LINE)
        return bool(self.sensitive) if from_any_column else column.lower() in self.sensitive

    def hides(self, quoted: Quote) -> bool:
        return self.hides_measure(quoted.column) if quoted.is_figure else self.is_sensitive(quoted.column)

    def hides_measure(self, name: str) -> bool:
        measure = name.rpartition(".")[2].removesuffix("_per_row")  # as totals and monitors name it
        return self.is_sensitive(name) or self.is_sensitive(measure)

    def hides_segment(self, value: str) -> bool:
        return False  # a sensitive column's values are stored under aliases

    def sample(self, result: Result) -> list[Row]:
        check, rows = self.contract.all_checks.get(result.name), result.sample
        if self.sensitive and not check:  # it has left the contract, so nothing says what its rows hold
            return []
        if isinstance(check, Measure) and check.reveals_values and self.is_sensitive(*check.skips_nulls_of()):
            rows = [row | {check.kind: HIDDEN} for row in rows]
        if result.unit == "measures":  # its rows name a summary's measures
            return [row for row in rows if not self.hides_measure(row["segment"])]
        if isinstance(check, Query) and self.sensitive:
            # A query can give a value any name, so only columns that it passes through untouched are safe.
            is_involved = names_in(check.query, self.sensitive)
            safe = () if is_involved else (*self.contract.columns, *self.contract.derived, *_NOT_ROW_VALUES)
            rows = [{name: row[name] if name in safe else HIDDEN for name in row} for row in rows]
        stands_for = {"segment": getattr(check, "by", None) or ""} if result.unit == "segments" else {}
        return [
            {name: self.cell(stands_for.get(name, name), row[name], result.codes) for name in row}
            for row in rows
        ]

    def cell(self, column: str, value: Any, codes: Codes) -> Any:
        """Give a sample's value as it may be shown."""
        if value is None or column in self.bookkeeping:
            return value
        if column == UNREADABLE and isinstance(value, str) and value.startswith("{"):
            texts = json.loads(value)
            shown = {name: self.unreadable_text(name, text) for name, text in texts.items()}
            return value if shown == texts else json.dumps(shown, ensure_ascii=False)
        return HIDDEN if self.is_sensitive(column) else value

    def unreadable_text(self, column: str, text: str | None) -> str | None:
        return HIDDEN if self.is_sensitive(column) else text


class Elsewhere(Home):
    """Alerts and Dagster see numbers, times and codes. Of other text they see only its shape."""

    @cached_property
    def columns(self) -> dict[str, Column]:
        return dict(declared_columns(self.contract))

    def hides(self, quoted: Quote) -> bool:
        is_listed = self._is_listed(quoted.column, quoted.text.strip("'"))
        return super().hides(quoted) or not (quoted.shareable or is_listed or self._is_public(quoted.column))

    def cell(self, column: str, value: Any, codes: Codes) -> Any:
        value = super().cell(column, value, codes)
        if column in (*self.bookkeeping, UNREADABLE) or value == HIDDEN or self._is_public(column):
            return value
        if isinstance(value, list):
            return [self.cell(column, item, codes) for item in value]
        if not isinstance(value, str):
            return HIDDEN if isinstance(value, dict) else value
        declared = self.columns.get(column)
        is_figure = declared.type not in _TEXT_TYPES if declared else _TIME_OR_DECIMAL.fullmatch(value)
        is_code = value in codes.get(column, ()) or self._is_listed(column, value)
        return value if is_figure or is_code else _shape(value)

    def hides_segment(self, value: str) -> bool:
        return not _SHORT_CODE.fullmatch(value)

    def unreadable_text(self, column: str, text: str | None) -> str | None:
        text = super().unreadable_text(column, text)
        return text if not text or text == HIDDEN or self._is_public(column) else _shape(text)

    def _is_public(self, column: str) -> bool:
        return column in self.columns and self.columns[column].sensitive is False

    def _is_listed(self, column: str, text: str) -> bool:
        """Tell whether the contract itself names the value, as `accepted_values` does."""
        checks = self.contract.checks.values()
        return any(getattr(check, "column", None) == column and text in check.constants() for check in checks)


class AfterErasure(Audience):
    """Sees everything but some values, and what may come from the rows at some positions.

    Nothing says which row a quoted value is from, so a report that had any of those rows quotes none.
    """

    def __init__(self, values: Iterable[object], positions: Collection[tuple[str, int]]) -> None:
        self.sought = [_letters_and_digits(value)[:_QUOTED_CHARACTERS] for value in values]
        self.positions = positions

    def for_result(self, result: Result) -> Audience:
        is_figure_of_whole_dataset = result.unit == "groups" and result.compared_with
        return Audience() if is_figure_of_whole_dataset else self

    def hides(self, quoted: Quote) -> bool:
        return bool(self.positions) or (not quoted.is_figure and self.hides_segment(quoted.text))

    def hides_measure(self, name: str) -> bool:
        return bool(self.positions)

    def hides_segment(self, value: str) -> bool:
        text = _letters_and_digits(value)
        return bool(text) and any(
            each in text if len(each) >= _SHORTEST_PART else each == text for each in self.sought
        )

    def sample(self, result: Result) -> list[Row]:
        return [
            row
            for row in result.sample
            if (row.get(SOURCE_FILE), row.get(SOURCE_ROW)) not in self.positions
            and (SOURCE_ROW in row or not self.positions)
            and not any(self.hides_segment(str(row[name])) for name in row if name not in _NOT_ROW_VALUES)
        ]


def _letters_and_digits(value: object) -> str:
    """Reduce text to what stays the same however it was quoted or escaped."""
    return "".join(filter(str.isalnum, re.sub(r"\\+[nrt]", "", str(value)).casefold()))


def _shape(text: str) -> str:
    """Describe text by its runs of capitals, small letters and digits: `Ann Lee 42` is like `Aa Aa 9`."""
    kinds = ("9" if c.isdigit() else "A" if c.isupper() else c if c in " .,:;@/+-_()" else "a" for c in text)
    runs = re.sub(r"(.)\1+", r"\1", "".join(kinds))
    return f"(text like {runs[:_SHAPE_LENGTH]})" if text else text

"""Which columns are sensitive, and which text values are plainly codes."""

import re
from collections.abc import Iterator, Mapping

from cityflow_dq.contract import Column, Contract
from cityflow_dq.sql import names_in

MAX_CODES = 30  # a column with more different values is not a set of codes
_ROWS_FOR_A_CODE = 25  # a value in fewer rows may be one person's, or a slip of the keyboard
_ROWS_FOR_AN_ABBREVIATION = 5  # on average; initials would repeat less
_ABBREVIATION = re.compile(r"[A-Z0-9]{1,3}")
_ONE_CASE_WORD = re.compile(r"[a-z][a-z_-]{0,19}\d{0,2}|[A-Z][A-Z_-]{0,19}\d{0,2}")
_SHORT_LABEL = re.compile(r"[^\W\d][\w /&-]{0,29}")
_CATEGORY_NAME = re.compile(
    r"(status|state|stage|type|kind|category|class|flag|level|tier|method|mode|channel|region|country|currency"
    r"|unit|segment|priority|plan|platform|department|colou?r|size)( code| name)?$"
)
_PERSONAL_NAME = re.compile(
    r"name|mail|phone|mobile|address|street|zip|post|birth|ssn|passport|iban|card|account|login|password|token"
    r"|customer|client|user|person|patient|employee|member|owner|author|driver|contact|buyer|seller|guest|student"
    r"|manager|agent|assignee|recipient|sender|payee|payer|\b(by|who|rep|ip)\b"
)


def codes_among(column: str, counts: Mapping[str, int]) -> set[str]:
    """Pick the values of a text column that are plainly codes. `counts` has the rows of each of its values.

    The column must have few values, each in many rows, and a name that does not suggest people. A capitalised
    word could be a name, so it counts only in a column that is named as a category, such as `payment_method`.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).lower()
    is_category = bool(_CATEGORY_NAME.search(words))
    if not counts or len(counts) > MAX_CODES or (_PERSONAL_NAME.search(words) and not is_category):
        return set()
    mean_rows = sum(counts.values()) / len(counts)
    spelling = _SHORT_LABEL if is_category else _ONE_CASE_WORD
    return {
        value
        for value, rows in counts.items()
        if (_ABBREVIATION.fullmatch(value) and mean_rows >= _ROWS_FOR_AN_ABBREVIATION)
        or (spelling.fullmatch(value) and min(rows, mean_rows) >= _ROWS_FOR_A_CODE)
    }


def declared_columns(contract: Contract) -> Iterator[tuple[str, Column]]:
    """List the columns of the lookups, and then the table's own."""
    for lookup in contract.lookups.values():
        yield from lookup.columns.items()
    yield from contract.columns.items()


def sensitive_columns(contract: Contract) -> set[str]:
    """Name the columns with `sensitive: true`, lookups' too, and all that are computed from them."""
    found = {
        name
        for declared, column in declared_columns(contract)
        if column.sensitive
        for name in (declared, *column.aliases)
    }
    if not found:
        return found
    for name, derived in contract.derived.items():
        if found.intersection(derived.elapsed_minutes or ()) or names_in(derived.sql or "", found):
            found.add(name)
    for summary in contract.summaries.values():
        found |= {name for name, sql in summary.group_by.items() if names_in(sql, found)}
        found |= {name for name, measure in summary.measures.items() if measure.column in found}
    return found

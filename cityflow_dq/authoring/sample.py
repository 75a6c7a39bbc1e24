"""The rows from which a contract is drafted, and what their columns' names suggest."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

from cityflow_dq import sql
from cityflow_dq.checks.shape import type_name

ENOUGH_ROWS = 20  # to say anything about a column's values, or to be worth a partition

_PERSONAL_NAMES = re.compile(
    r"\b(e ?mail|(tele)?phone|mobile|tel|fax|ssn|social security|passport|iban|dob|birth\w*|born|salary"
    r"|password|secret|token|address|street|post(al)? ?code|zip( ?code)?|ip|surname|forename|gender|ethnicity"
    r"|(card|account|tax|licen[cs]e|national|insurance) (number|no|num|id)|credit card"
    r"|(first|last|full|given|family|middle|maiden|nick|display|user) ?name)\b"
)
_PEOPLE = (
    "customer|client|user|person|employee|patient|member|contact|owner|author|passenger|driver|student"
    "|guest|manager|agent|buyer|seller|sender|recipient|holder"
)
_NAMES_OF_PEOPLE = re.compile(rf"name|(.* )?({_PEOPLE})( ?name)?|.* by")
_PERSONAL_VALUES = "|".join(
    [
        r".*[\w.+-]+@[\w-]+\.\w.*",  # holds an e-mail address
        r"\+\d[\d ().-]{7,}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}",  # a telephone number
        r"\d{3}-\d\d-\d{4}",  # a US social security number
        r"[A-Z]{2}\d\d( ?[A-Z\d]{4}){3,7}[ A-Z\d]{0,4}",  # an IBAN
        r"(\d{4}[ -]){3}\d{4}",  # a card number
        r"(\d{1,3}\.){3}\d{1,3}",  # an IP address
    ]
)
_PERSONAL_SHARE = 0.1  # of the values; fewer may look personal by chance
_PERSONAL_ROWS = 2000  # enough rows to measure that share


def words(name: str) -> list[str]:
    """Split a name into words without accents: `PULocationID` gives pu, location and id."""
    bare = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", bare)]


def ends_in(name: str, last_words: Collection[str]) -> bool:
    return any(word in last_words for word in words(name)[-1:])


def has_word(name: str, wanted: Collection[str]) -> bool:
    return any(word in wanted for word in words(name))


class Sample:
    """A DuckDB table that holds the contract's columns and each row's `source_file`."""

    def __init__(self, con: sql.Connection, table: str) -> None:
        self.con, self.table = con, table
        stored = sql.column_types(con, table)
        self.types = {name: type_name(of) for name, of in stored.items() if name != sql.SOURCE_FILE}
        self.rows, *present = self.aggregate(
            "count(*)", *(f"count({sql.ident(name)})" for name in self.types)
        )
        self.present: dict[str, int] = dict(zip(self.types, present, strict=True))
        self.personal = {name for name in self.types if self._looks_personal(name)}

    def aggregate(self, *aggregates: str) -> tuple[Any, ...]:
        return sql.one_row(self.con, f"SELECT {', '.join(aggregates)} FROM {self.table}")

    def count(self, condition: str) -> int:
        return int(self.aggregate(f"count(*) FILTER ({condition})")[0])

    def copies(self, columns: Collection[str]) -> int:
        """Count the rows that repeat an earlier one in these columns."""
        return int(self.rows - self.aggregate(f"count(DISTINCT hash({sql.idents(columns)}))")[0])

    def _looks_personal(self, name: str) -> bool:
        spaced = " ".join(words(name))
        is_only_a_label = ends_in(name, {"type", "status", "count"}) or self.types[name] == "boolean"
        if _PERSONAL_NAMES.search(spaced) and not is_only_a_label:
            return True
        if self.types[name] != "text":
            return False
        column = sql.ident(name)
        values = f"SELECT {column} FROM {self.table} WHERE {column} IS NOT NULL LIMIT {_PERSONAL_ROWS}"
        matches = f"regexp_full_match({column}, {sql.literal(_PERSONAL_VALUES)})"
        share = sql.scalar(self.con, f"SELECT avg({matches}::INT) FROM ({values})") or 0
        return bool(_NAMES_OF_PEOPLE.fullmatch(spaced)) or share >= _PERSONAL_SHARE

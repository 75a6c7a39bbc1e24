"""The seam between a home and wherever its days are copied to."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from cityflow_dq.errors import CityFlowError
from cityflow_dq.sql import Connection

_DECIMAL = re.compile(r"(?:DECIMAL|numeric)\((\d+),(\d+)\)")
_SCALAR = re.compile(r"BIGINT|DOUBLE|BOOLEAN|VARCHAR|DATE|TIMESTAMP( WITH TIME ZONE)?|DECIMAL\(\d+,\d+\)")
_WIDER = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"), "BIGINT"),
    **{
        "UBIGINT": "DECIMAL(20,0)",
        "FLOAT": "DOUBLE",
        "TIMESTAMP_S": "TIMESTAMP",
        "TIMESTAMP_MS": "TIMESTAMP",
    },
}


class DestinationError(CityFlowError):
    """The destination cannot be written to."""


class Incompatible(DestinationError):
    """One day's columns do not fit the destination's, though another day's may."""


def portable(duckdb_type: str) -> str:
    """Give a type that every destination has, and that loses nothing of this one."""
    item = duckdb_type.removesuffix("[]")
    if _SCALAR.fullmatch(wider := _WIDER.get(item, item)):
        return duckdb_type.replace(item, wider)
    if duckdb_type in ("JSON", "BLOB"):
        return duckdb_type
    return "JSON" if duckdb_type.endswith("]") or duckdb_type.startswith(("STRUCT", "MAP")) else "VARCHAR"


@dataclass(frozen=True)
class DayTable:
    """What one table is to hold for one day."""

    name: str
    owner: str  # in words: one dataset, or all that share the table
    key: dict[str, date | str | None]  # the values that mark the day's rows; none when they are all its rows
    columns: dict[str, str]  # with portable types
    query: str | None  # None removes the day's rows, and makes no table

    @property
    def mark(self) -> str:
        """The description by which a table is known to be ours, and to be divided by the same key."""
        return f"CityFlow DQ publishes this table for {self.owner}, by {' and '.join(self.key) or 'replacing it'}."

    def require_ours(self, description: str | None) -> None:
        if self.mark not in (description or ""):
            whose = description if "CityFlow DQ" in (description or "") else "CityFlow DQ did not create it."
            raise DestinationError(
                f"The destination already has a table {self.name}, which was left alone. {whose} "
                "Publish to another schema or path, or rename or drop that table."
            )

    def fit(self, existing: Mapping[str, str], stored_as: Callable[[str], str]) -> dict[str, str]:
        """Give each column the name that the table has for it, after checking that its values fit there."""
        known = {name.lower(): name for name in existing}
        names = {name: known.get(name.lower(), name) for name in self.columns}
        for name, there in names.items():
            if there in existing and not _fits(wanted := stored_as(self.columns[name]), existing[there]):
                raise Incompatible(
                    f"The column {there} of {self.name} is {existing[there]} at the destination, but is now "
                    f"{wanted}. Nothing there was changed. Change its type there, or drop the table, "
                    "which the next run then fills again."
                )
        return names


def _fits(wanted: str, existing: str) -> bool:
    if (new := _DECIMAL.fullmatch(wanted)) and (old := _DECIMAL.fullmatch(existing)):
        return int(new[2]) <= int(old[2]) and int(new[1]) - int(new[2]) <= int(old[1]) - int(old[2])
    return wanted == existing


class Destination(ABC):
    """Holds a copy of each published day. Making one checks its address, and connects to nothing."""

    address: str  # without credentials, so that a new password is not a new destination

    @abstractmethod
    def table_ids(self, names: Collection[str]) -> dict[str, str]:
        """Identify those of the tables that exist, so that one which was dropped is filled again."""

    @abstractmethod
    def replace(self, con: Connection, tables: Sequence[DayTable]) -> None:
        """Make one day's rows equal these, atomically. Doing it twice changes nothing more."""

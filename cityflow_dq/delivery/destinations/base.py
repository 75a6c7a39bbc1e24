"""What every destination does, and how it knows which tables a home may change."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from cityflow_dq.delivery.destinations.tables import ALL_DATASETS, PartitionTable
from cityflow_dq.errors import CityFlowError
from cityflow_dq.sql import Connection

_DECIMAL = re.compile(r"(?:DECIMAL|numeric)\((\d+),(\d+)\)")
_PUBLISHED_FOR = "CityFlow DQ publishes this table for"
_HOME = re.compile(r" Its home is (\S+)\.")
_UNKNOWN_HOME = "unknown"  # of a table from before homes had ids

# Is given an Arrow table of the distinct values of some columns, and picks those whose rows are to go.
Chooser = Callable[[object], list[dict[str, object]]]


class DestinationError(CityFlowError):
    """The destination cannot be written to."""


class Incompatible(DestinationError):
    """One partition's rows do not fit the destination, though another's may. Trying again will not help."""


class NotOurs(DestinationError):
    """A table there belongs to another home, another dataset or another program."""


@dataclass(frozen=True)
class Owner:
    """The home that is delivering."""

    home_id: str
    has_delivered: bool = False  # to this destination, so a table that names no home is its own


class Destination(ABC):
    """Holds a copy of each published partition. Making one checks its address, and connects to nothing.

    A table's description says whose it is, so that the claim goes when the table is dropped.
    """

    address: str  # without credentials, so that a new password is not a new destination
    take_over: str | None  # the id of a home whose tables this one may claim

    @abstractmethod
    def _describe(self, names: Collection[str]) -> dict[str, tuple[str, str]]:
        """Give the id and the description of each of these tables that exists."""

    @abstractmethod
    def _write(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        """Check every table, and then replace the partition's rows in each."""

    @abstractmethod
    def purge(self, names: Collection[str], owner: Owner) -> None:
        """Delete the old versions of these tables, which still hold rows that were replaced or removed."""

    @abstractmethod
    def delete_rows(self, name: str, columns: Collection[str], choose: Chooser) -> None:
        """Delete rows from any partition of a table, chosen by their values in `columns` (named in lower case)."""

    def table_ids(self, names: Collection[str], owner: Owner) -> dict[str, str]:
        """Identify the tables that exist and that this home has published to, so that a lost one is noticed."""
        return {
            name: table_id
            for name, (table_id, description) in self._describe(names).items()
            if _is_own(description, owner)
        }

    def replace(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        """Make one partition's rows equal these. If a table refuses, rows that must go are still removed."""
        try:
            self._write(con, tables, owner)
        except DestinationError:
            self.remove(con, [table for table in tables if table.query is None], owner)
            raise

    def remove(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        """Remove a partition from those of the tables that are this home's, whatever their columns."""
        found = self._describe([table.name for table in tables]) if tables else {}
        if ours := [
            table.without_rows()
            for table in tables
            if table.name in found and not self._refusal(table, found[table.name][1], owner)
        ]:
            self._write(con, ours, owner)

    def _claim(self, table: PartitionTable, description: str, owner: Owner) -> str:
        """Refuse a table that this home may not change. Otherwise give the description that it should have."""
        if refusal := self._refusal(table, description, owner):
            raise NotOurs(
                f"The destination already has a table {table.name}, which was left alone. {refusal}"
            )
        if _home_of(description) == owner.home_id:
            return description
        return _HOME.sub("", description).replace(_mark(table), new_description(table, owner))

    def _refusal(self, table: PartitionTable, description: str, owner: Owner) -> str | None:
        if _mark(table) not in description:
            whose = description if "CityFlow DQ" in description else "CityFlow DQ did not create it."
            return f"{whose} Publish to another schema or path, or rename or drop that table."
        if _is_own(description, owner) or (home := _home_of(description)) == self.take_over:
            return None
        return (
            "Another home publishes to it. Publish to another schema or path. Or, to take over from that home, "
            f"add the option take_over={home} to the address: this home's rows then replace that one's."
        )


def new_description(table: PartitionTable, owner: Owner) -> str:
    return _mark(table) + ("" if table.belongs_to == ALL_DATASETS else f" Its home is {owner.home_id}.")


def is_shared(description: str) -> bool:
    return f"{_PUBLISHED_FOR} {ALL_DATASETS}," in description


def _is_own(description: str, owner: Owner) -> bool:
    """Tell whether this home made a table, or shares it. Another program's table also names no home."""
    home = _home_of(description)
    is_adopted = home == _UNKNOWN_HOME and owner.has_delivered and _PUBLISHED_FOR in description
    return home == owner.home_id or is_adopted or is_shared(description)


def _mark(table: PartitionTable) -> str:
    """Give the sentence by which a table is known to be ours, and to be divided in the same way."""
    divided_by = " and ".join(table.divided_by) or "replacing it"
    return f"{_PUBLISHED_FOR} {table.belongs_to}, by {divided_by}."


def _home_of(description: str) -> str:
    return match[1] if (match := _HOME.search(description)) else _UNKNOWN_HOME


def fit_columns(
    table: str, columns: Mapping[str, str], existing: Mapping[str, str], stored_as: Callable[[str], str]
) -> dict[str, str]:
    """Give each column the name that the table has for it, after checking that its values fit there."""
    known = {name.lower(): name for name in existing}
    names = {name: known.get(name.lower(), name) for name in columns}
    for name, there in names.items():
        if there in existing and not _fits(wanted := stored_as(columns[name]), existing[there]):
            raise Incompatible(
                f"The column {there} of {table} is {existing[there]} at the destination, but is now {wanted}. "
                "No rows were written. Change its type there, or drop the table, which the next run then fills again."
            )
    return names


def _fits(wanted: str, existing: str) -> bool:
    if (new := _DECIMAL.fullmatch(wanted)) and (old := _DECIMAL.fullmatch(existing)):
        return int(new[2]) <= int(old[2]) and int(new[1]) - int(new[2]) <= int(old[1]) - int(old[2])
    return wanted == existing

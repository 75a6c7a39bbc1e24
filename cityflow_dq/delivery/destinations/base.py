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

# Takes an Arrow table of some columns' distinct values, and returns those whose rows should be deleted.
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
    has_delivered: bool = False  # if it has delivered here before, it adopts our tables that name no home


class Destination(ABC):
    """Holds a copy of each published partition. The constructor checks the address, and does not connect.

    A table's owner is written in its description, so that dropping the table also ends the ownership.
    """

    address: str  # without credentials, so that a new password is not a new destination
    take_over: str | None  # the id of a home whose tables this one may claim

    @abstractmethod
    def _describe(self, names: Collection[str]) -> dict[str, tuple[str, str]]:
        """Return the id and the description of each of these tables that exists."""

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
        """Return the ids of the tables that this home owns or shares. An id changes if its table is recreated."""
        return {
            name: table_id
            for name, (table_id, description) in self._describe(names).items()
            if _is_own(description, owner)
        }

    def replace(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        """Replace one partition's rows. If that fails, still remove it from the tables that should not have it."""
        try:
            self._write(con, tables, owner)
        except DestinationError:
            self.remove(con, [table for table in tables if table.query is None], owner)
            raise

    def remove(self, con: Connection, tables: Sequence[PartitionTable], owner: Owner) -> None:
        """Remove a partition from those of the tables that are this home's, whatever their columns."""
        found = self._describe([table.name for table in tables]) if tables else {}
        existing = [table for table in tables if table.name in found]
        if ours := [table for table in existing if not self._refusal(table, found[table.name][1], owner)]:
            self._write(con, [table.without_rows() for table in ours], owner)

    def _claim(self, table: PartitionTable, description: str, owner: Owner) -> str:
        """Refuse a table that this home may not change. Otherwise return the description that it should have."""
        if refusal := self._refusal(table, description, owner):
            raise NotOurs(
                f"The destination already has a table {table.name}, which was left alone. {refusal}"
            )
        if _home_of(description) == owner.home_id:
            return description
        return _HOME.sub("", description).replace(_ownership_sentence(table), new_description(table, owner))

    def _refusal(self, table: PartitionTable, description: str, owner: Owner) -> str | None:
        if _ownership_sentence(table) not in description:
            whose = description if "CityFlow DQ" in description else "CityFlow DQ did not create it."
            return f"{whose} Publish to another schema or path, or rename or drop that table."
        if _is_own(description, owner) or (home := _home_of(description)) == self.take_over:
            return None
        return (
            "Another home publishes to it. Publish to another schema or path. Or, to take over from that home, "
            f"add the option take_over={home} to the address: this home's rows then replace that one's."
        )


def new_description(table: PartitionTable, owner: Owner) -> str:
    return _ownership_sentence(table) + (
        "" if table.belongs_to == ALL_DATASETS else f" Its home is {owner.home_id}."
    )


def is_shared(description: str) -> bool:
    return f"{_PUBLISHED_FOR} {ALL_DATASETS}," in description


def _is_own(description: str, owner: Owner) -> bool:
    """Tell whether this home made a table, or shares it. Another program's table also names no home."""
    home = _home_of(description)
    is_adopted = home == _UNKNOWN_HOME and owner.has_delivered and _PUBLISHED_FOR in description
    return home == owner.home_id or is_adopted or is_shared(description)


def _ownership_sentence(table: PartitionTable) -> str:
    """Write the sentence that says which dataset a table belongs to, and which columns divide it."""
    divided_by = " and ".join(table.divided_by) or "replacing it"
    return f"{_PUBLISHED_FOR} {table.belongs_to}, by {divided_by}."


def _home_of(description: str) -> str:
    return match[1] if (match := _HOME.search(description)) else _UNKNOWN_HOME


def fit_columns(
    table: str, columns: Mapping[str, str], existing: Mapping[str, str], stored_as: Callable[[str], str]
) -> dict[str, str]:
    """Map each column to its spelling in the existing table. Refuse one whose values do not fit the type there."""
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
        digits, scale, old_digits, old_scale = map(int, (*new.groups(), *old.groups()))
        return scale <= old_scale and digits - scale <= old_digits - old_scale
    return wanted == existing

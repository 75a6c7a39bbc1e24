"""A file's values as they came, before any contract is applied."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from cityflow_dq.sql import INTERNAL_PREFIX

ROW = f"{INTERNAL_PREFIX}row"
BROKEN = f"{INTERNAL_PREFIX}broken"
TEXT = "VARCHAR"


class Refusal(Exception):
    """The file cannot be read any further. The message is the problem, as a sentence."""


@dataclass(frozen=True)
class Field:
    """One of the file's columns. SQL calls it by position, so its name can be any text."""

    position: int
    name: str
    type: str = TEXT

    @property
    def sql(self) -> str:
        return f"{INTERNAL_PREFIX}field_{self.position}"


@dataclass(frozen=True)
class Table:
    """`relation` has each field, then ROW, and for delimited text BROKEN: the text of a broken line."""

    relation: str
    fields: list[Field]
    count: int
    delimiter: str | None = None
    may_hold_commas: bool = True  # inside a value

    def if_whole(self, value: str) -> str:
        """The value, or null on a broken line. As a filter, this would split the line again for each use."""
        return f"CASE WHEN {BROKEN} IS NULL THEN {value} END" if self.delimiter else value


def scratch_file(scratch: Path, suffix: str) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    return scratch.absolute() / f"read-{uuid.uuid4().hex}{suffix}"


def shown(text: str) -> str:
    """A piece of the file, short and printable enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Why a partition needs a build, or cannot have one. Code goes by the cause; the words are for people."""

from dataclasses import dataclass
from enum import Enum, auto


class Cause(Enum):
    """What makes a partition stale or missing."""

    NEVER_BUILT = auto()
    PART_UNREAD = auto()
    SOURCE_CHANGED = auto()
    ROWS_VANISHED = auto()
    UNREADABLE = auto()
    STRAYS_CHANGED = auto()
    MONTH_MENDED = auto()
    LOOKUP_CHANGED = auto()
    CONTRACT_CHANGED = auto()
    READING_CHANGED = auto()
    WAIVERS_CHANGED = auto()
    DECISIONS_CHANGED = auto()
    CODE_CHANGED = auto()
    ASSETS_PENDING = auto()
    OTHERS_REBUILT = auto()
    CHANGE_EXPECTED = auto()
    DAMAGED = auto()
    FORCED = auto()
    HELD_TWICE = auto()
    PART_LOST = auto()
    UPSTREAM_BLOCKED = auto()


# With a place for the detail. A cause that is not here is told by its detail alone.
_WORDS = {
    Cause.NEVER_BUILT: "it has not been built yet",
    Cause.PART_UNREAD: "{} is new or has changed",
    Cause.SOURCE_CHANGED: "its source rows changed",
    Cause.ROWS_VANISHED: "its rows have vanished from {}",
    Cause.STRAYS_CHANGED: "its files have {} strays than before",
    Cause.MONTH_MENDED: "the files of its month now pass {}",
    Cause.LOOKUP_CHANGED: "a lookup changed",
    Cause.CONTRACT_CHANGED: "the contract changed",
    Cause.READING_CHANGED: "the contract now reads the source differently",
    Cause.WAIVERS_CHANGED: "a waiver was added, changed or has expired",
    Cause.DECISIONS_CHANGED: "a decision on its rows was made or undone",
    Cause.CODE_CHANGED: "CityFlow DQ's way of building a partition changed",
    Cause.ASSETS_PENDING: "not built yet: {}",
    Cause.OTHERS_REBUILT: "other {}s have been rebuilt since it was blocked",
    Cause.CHANGE_EXPECTED: "what {} found has been acknowledged as expected",
    Cause.FORCED: "it was forced",
    Cause.PART_LOST: "{} is no longer in the source; what was published from it is kept",
    Cause.UPSTREAM_BLOCKED: "held back, since {}",
}


@dataclass(frozen=True)
class Reason:
    """A cause, and the file, partition or problem that it concerns."""

    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return _WORDS.get(self.cause, "{}").format(self.detail)

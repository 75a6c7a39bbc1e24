"""Errors meant for people: each names the cause and the next step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cityflow_dq.quotes import unmarked

if TYPE_CHECKING:
    from cityflow_dq.results import Report


class CityFlowError(Exception):
    """The base of every error that the command line prints without a traceback."""

    exit_code = 2

    def __str__(self) -> str:
        return unmarked(super().__str__())


class UsageError(CityFlowError):
    """The command or its options are wrong."""


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a contract or a project, and where it is written, if that is known."""

    message: str
    file: Path | None = None
    line: int | None = None
    key: str = ""  # such as checks.positive.expect

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else str(self.file or "")
        return ": ".join(filter(None, [place, self.key, self.message]))


class ContractError(CityFlowError):
    """The contract cannot be read, or its SQL does not bind. It is raised with one or more problems."""

    @property
    def problems(self) -> list[Problem]:
        return [each if isinstance(each, Problem) else Problem(str(each)) for each in self.args]

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class SourceError(CityFlowError):
    """The source or a lookup is not there, or changed while it was being read."""


class StoreError(CityFlowError):
    """The home cannot be read or written."""


class SchemaError(CityFlowError):
    """The data is unreadable or does not fit the contract's columns; `report` lists every problem."""

    exit_code = 1

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[type[SchemaError], tuple[str, Report]]:
        return type(self), (str(self), self.report)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an extra's libraries. `purpose` begins the error, as in "Reading from S3"."""
    try:
        yield
    except ImportError:
        raise UsageError(
            f'{purpose} needs the {extra} extra. In the project\'s folder, run: pip install ".[{extra}]"'
        ) from None

"""Errors meant for people: each names the cause and the next step."""

from __future__ import annotations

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


class ContractError(CityFlowError):
    """The contract cannot be read, or its SQL does not bind."""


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

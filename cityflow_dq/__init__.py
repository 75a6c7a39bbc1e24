"""CityFlow DQ: check every row, quarantine the bad ones, publish only what passed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cityflow_dq.api import Validation, check, validate
    from cityflow_dq.contract import Contract, load_contract
    from cityflow_dq.errors import (
        CityFlowError,
        ContractError,
        SchemaError,
        SourceError,
        StoreError,
        UsageError,
    )
    from cityflow_dq.orchestration.attached_checks import contract_checks
    from cityflow_dq.orchestration.component import CityFlowComponent
    from cityflow_dq.orchestration.definitions import build_definitions
    from cityflow_dq.results import Report, Result

__all__ = [
    "CityFlowComponent",
    "CityFlowError",
    "Contract",
    "ContractError",
    "Report",
    "Result",
    "SchemaError",
    "SourceError",
    "StoreError",
    "UsageError",
    "Validation",
    "build_definitions",
    "check",
    "contract_checks",
    "load_contract",
    "validate",
]

# Each is imported on first use: the command line must start without DuckDB, and `validate` without Dagster.
_MODULES = {
    "api": ("Validation", "check", "validate"),
    "contract": ("Contract", "load_contract"),
    "errors": ("CityFlowError", "ContractError", "SchemaError", "SourceError", "StoreError", "UsageError"),
    "orchestration.attached_checks": ("contract_checks",),
    "orchestration.component": ("CityFlowComponent",),
    "orchestration.definitions": ("build_definitions",),
    "results": ("Report", "Result"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__  # where `dg` looks for components

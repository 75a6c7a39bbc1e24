"""The contract's typed models, and loading them from YAML."""

from cityflow_dq.contract.columns import Column, Reading
from cityflow_dq.contract.declaration import Contract
from cityflow_dq.contract.load import load_contract
from cityflow_dq.contract.parts import (
    Aggregate,
    AlertRoute,
    Derived,
    Lookup,
    Monitors,
    SourceSettings,
    Summary,
    Waiver,
)

Source = SourceSettings  # the public name, after the contract's key

__all__ = [
    "Aggregate",
    "AlertRoute",
    "Column",
    "Contract",
    "Derived",
    "Lookup",
    "Monitors",
    "Reading",
    "Source",
    "Summary",
    "Waiver",
    "load_contract",
]

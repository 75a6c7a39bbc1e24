"""The contract's typed models, and loading them from YAML."""

from cityflow_dq.contract.load import load_contract
from cityflow_dq.contract.model import Contract
from cityflow_dq.contract.parts import (
    Aggregate,
    AlertRoute,
    Column,
    Derived,
    Lookup,
    Reading,
    Source,
    Summary,
    Waiver,
)

__all__ = [
    "Aggregate",
    "AlertRoute",
    "Column",
    "Contract",
    "Derived",
    "Lookup",
    "Reading",
    "Source",
    "Summary",
    "Waiver",
    "load_contract",
]

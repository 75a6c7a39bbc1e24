"""The contract: everything that is specific to one table."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from cityflow_dq.contract.declaration import Declaration
from cityflow_dq.contract.references import raise_for_bad_references


class Contract(Declaration):
    """A table's columns, checks and summaries."""

    @model_validator(mode="after")
    def _references_hold(self) -> Self:
        raise_for_bad_references(self)
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Make a validated copy. A plain copy would keep this contract's cached checks and fingerprints."""
        return type(self)(**{key: getattr(self, key) for key in self.model_fields_set} | dict(update or {}))

    @model_validator(mode="after")
    def _ends_after_it_begins(self) -> Self:
        if self.first_day and self.last_day and self.last_day < self.first_day:
            raise ValueError("last_day is before first_day")
        return self

"""Show our errors in Dagster as plain messages, without tracebacks."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from cityflow_dq.errors import CityFlowError
from cityflow_dq.secrets import mask


class NotPublished(dg.Failure):
    """The run finished, but some partition was blocked, withdrawn, without a source or not delivered."""


class Stopped(dg.Failure):
    """Wraps a CityFlowError, and hides its causes because they could quote a secret."""

    def __init__(self, error: CityFlowError) -> None:
        super().__init__(mask(str(error)))
        self.error = error


@contextmanager
def errors_as_failures() -> Iterator[None]:
    try:
        yield
    except CityFlowError as error:
        failure = Stopped(error)
        try:
            raise failure from None
        finally:
            failure.__context__ = None  # Dagster would show it, in spite of `from None`

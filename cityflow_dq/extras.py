"""Import an optional library, or say how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from cityflow_dq.errors import UsageError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an extra's libraries. `purpose` begins the error, as in "Reading from S3"."""
    try:
        yield
    except ImportError:
        raise UsageError(
            f'{purpose} needs the {extra} extra. In the project\'s folder, run: pip install ".[{extra}]"'
        ) from None

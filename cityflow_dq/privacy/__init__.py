"""Keep row values out of what is stored for ever or sent elsewhere."""

from cityflow_dq.privacy.columns import codes_among, sensitive_columns
from cityflow_dq.privacy.redact import (
    mark_old_report,
    shareable,
    shareable_rows,
    without_erased,
    without_sensitive,
    without_values,
)

__all__ = [
    "codes_among",
    "mark_old_report",
    "sensitive_columns",
    "shareable",
    "shareable_rows",
    "without_erased",
    "without_sensitive",
    "without_values",
]

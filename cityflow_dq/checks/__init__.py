"""The kinds of check, for contracts written in Python. In YAML each goes by its `kind`."""

from cityflow_dq.checks.base import Check
from cityflow_dq.checks.calendar import EveryDay, InFileMonth
from cityflow_dq.checks.combined import AllOf, AnyOf, Not, When
from cityflow_dq.checks.history import FailingShare, SummaryMeasures, Volume
from cityflow_dq.checks.measures import (
    Correlation,
    DistinctCount,
    Max,
    Mean,
    Min,
    NullCount,
    NullShare,
    Quantile,
    RowCount,
    RowCountRatio,
    StdDev,
    Sum,
)
from cityflow_dq.checks.rows import Expect, ForeignKey, IsNull, NotNull, Readable, Repair
from cityflow_dq.checks.shape import ColumnCount, Columns
from cityflow_dq.checks.tables import NoDuplicateRows, PrimaryKey, Query, Unique
from cityflow_dq.checks.values import (
    AcceptedValues,
    Compare,
    Length,
    ListContains,
    ListMembers,
    ListSize,
    Outlier,
    Pattern,
    Range,
    Time,
)

__all__ = [
    "AcceptedValues",
    "AllOf",
    "AnyOf",
    "Check",
    "ColumnCount",
    "Columns",
    "Compare",
    "Correlation",
    "DistinctCount",
    "EveryDay",
    "Expect",
    "FailingShare",
    "ForeignKey",
    "InFileMonth",
    "IsNull",
    "Length",
    "ListContains",
    "ListMembers",
    "ListSize",
    "Max",
    "Mean",
    "Min",
    "NoDuplicateRows",
    "Not",
    "NotNull",
    "NullCount",
    "NullShare",
    "Outlier",
    "Pattern",
    "PrimaryKey",
    "Quantile",
    "Query",
    "Range",
    "Readable",
    "Repair",
    "RowCount",
    "RowCountRatio",
    "StdDev",
    "Sum",
    "SummaryMeasures",
    "Time",
    "Unique",
    "Volume",
    "When",
]

"""What checks find: a result for each check, gathered in a report for each day or batch."""

from datetime import date, datetime
from decimal import Context, Decimal
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    computed_field,
    model_serializer,
)

from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.quotes import Sentence

Day = date | None  # None is the one table of a contract without a time column
# In JSON the whole table is null, as its day is.
ShownPartition = Annotated[
    Partition,
    BeforeValidator(lambda key: key or WHOLE_TABLE),
    PlainSerializer(lambda key: key or None, return_type=str | None, when_used="json"),
]
Status = Literal["pass", "warn", "fail", "waived", "not_evaluated"]
DayStatus = Literal["published", "blocked", "unchanged", "stale", "missing", "withdrawn", "empty", "expired"]
ONLY_CHECKS = "only the checks ran; nothing was published"  # a note on a report that has no build
# The sum of a decimal column stays exact, as text in JSON.
Total = Annotated[
    float | Decimal, BeforeValidator(lambda value: Decimal(value) if isinstance(value, str) else value)
]


def add_totals(one: Total, other: Total, sign: int = 1) -> Total:
    """Add two totals, or with a `sign` of -1 subtract them: exactly, if either is a decimal."""
    if isinstance(one, Decimal) or isinstance(other, Decimal):
        return Decimal(str(other)).fma(sign, Decimal(str(one)), Context(prec=80))
    return round(one + sign * other, 6)


class Record(BaseModel):
    """Stored data. Unknown keys are ignored, so a later version may add some."""

    model_config = ConfigDict(defer_build=True)

    def __init_subclass__(cls) -> None:
        # Pydantic would deep-copy an empty default for each record, which doubles the time to load one.
        for name, default in list(vars(cls).items()):
            if default in ([], {}) and not name.startswith("_"):
                setattr(cls, name, Field(default_factory=type(default)))


class Distribution(Record):
    """A day's shares of some bins or codes, beside the usual ones."""

    labels: list[str]
    today: list[float]
    usual: list[float]

    def most_changed(self, most: int) -> list[tuple[str, float, float]]:
        """Give the label, the present share and the usual share of the bins that moved most, in their own order."""
        bins = list(zip(self.labels, self.today, self.usual, strict=True))
        moved = sorted(bins, key=lambda each: abs(each[1] - each[2]), reverse=True)[:most]
        return [each for each in bins if each in moved]


class Finding(Record):
    """One way in which a column is not as usual."""

    column: str
    measure: str
    value: float | None = None
    expected_min: float | None = None
    expected_max: float | None = None
    message: str
    segment: dict[str, Any] | None = None  # `column` and `value`, where the change lies within one
    distribution: Distribution | None = None
    also: list[str] = []  # other columns that the same cause moved


class Measurement(Record):
    """What a check counted, before any threshold is applied."""

    failing_rows: int = 0
    evaluated_rows: int = 0
    null_rows: int = 0  # rows that a null or an unreadable value kept it from judging
    unit: str = "rows"  # what the three counts count: rows, groups, days, columns...
    message: str = ""
    value: float | None = None
    expected: float | None = None  # the usual value, for a check against history
    expected_min: float | None = None  # the lowest usual value
    expected_max: float | None = None  # the highest usual value
    compared_with: str | None = None  # the history or the clock that the check depended on
    parts: dict[str, int] = {}  # failing rows of each part of a combined check
    before_repair: int | None = None  # failing rows in the first round
    sample: list[dict[str, Any]] = []
    findings: list[Finding] = []  # most important first
    error: str | None = None  # the check's SQL failed on these rows
    missing_lookup: str | None = None  # the missing lookup that kept it from being evaluated
    now_usual: bool = False  # it passes only because a lasting change has become the usual
    codes: dict[str, list[str]] = {}  # by column: the text in `sample` and `findings` that is plainly a code
    quoting: list[Sentence] = []  # its sentences that quote row values, split at those values


class Result(Measurement):
    """A measurement, judged."""

    name: str
    asset: str
    dimension: str
    status: Status
    warn_above: int | str | None = None
    fail_above: int | str | None = None
    stops: list[str] = []  # the assets that a failure keeps from being published
    finding: str | None = None  # where the failures are concentrated, in one line
    waiver: str | None = None
    quarantines: bool = False

    @property
    def label(self) -> str:
        """The status for people: a check that passes by quarantining its failing rows says so."""
        has_quarantined = self.status == "pass" and self.quarantines and self.failing_rows
        return "quarantined" if has_quarantined else self.status

    @property
    def blocks(self) -> bool:
        """Whether it stops what is downstream: it failed, or it is a blocking check whose lookup was missing."""
        return self.status == "fail" or bool(self.missing_lookup and self.stops)

    @property
    def distance_from_expected(self) -> float | None:
        """How far a partition's figure lies from the expected one, for a check against history."""
        if self.value is None or self.expected is None:
            return None
        return abs(self.value - self.expected) if self.unit in ("hours", "days", "weeks", "months") else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float | None:
        return self.failing_rows / self.evaluated_rows if self.evaluated_rows else None


class SecondColumn(Record):
    column: str
    value: Any


class ExplainedSegment(Record):
    column: str
    value: Any
    second: SecondColumn | None = Field(default=None, serialization_alias="and")
    failing_rows: int  # for a volume check, the rows that are missing or surplus
    rows: int

    @model_serializer(mode="wrap")
    def _without_an_empty_and(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        left_out = () if self.second else ("and", "second")
        return {key: value for key, value in dump(self).items() if key not in left_out}


class Explanation(Result):
    """A result, with what its rows show."""

    segments: list[ExplainedSegment] = []
    fails_with: dict[str, int] = {}  # other row checks, and how many of its failing rows fail them too
    fails_only_this: int | None = None
    usually: str | None = None  # the usual share of failing rows, in words


class Observation(Record):
    """One day's point in a series that is compared with history."""

    value: float  # a count of rows, a count of failing rows, or a summary's measure
    rows: int  # the rows behind it, which tell how noisy it is


Observations = dict[str, Observation]  # by segment; "" is the whole day


class SourceVersion(Record):
    """The version of a file that a day's `source_row` positions refer to."""

    name: str
    sha256: str
    rows: int


class Fingerprints(Record):
    """What a day is built from. A day is current while all of these stay the same."""

    source: str
    lookups: str
    contract: str
    waivers: str
    code: str
    decisions: str = ""


class Changes(Record):
    """How a build differs from the one before it."""

    reasons: list[str] = []
    total_rows: int = 0
    rows_passed: int = 0
    totals: dict[str, Total] = {}
    released: int | None = None  # rows that left quarantine; known only if both builds judged the same rows
    newly_quarantined: int | None = None  # rows that entered quarantine, on the same condition


class Decision(Record):
    """A reviewer's decision on a quarantined row. It applies to every row with the same content."""

    row_id: str
    action: Literal["accept", "correct", "reject"]
    failed_checks: list[str] = []  # those that `accept` lets the row through
    values: dict[str, str | None] = {}  # for `correct`: the new cells, as text
    cells: dict[str, str] = {}  # digests of the row's cells, by which it is found under another contract


class Reviewed(Record):
    """What the decisions in force did to a build's rows."""

    accepted: int = 0
    corrected: int = 0
    rejected: int = 0
    still_failing: list[str] = []  # the ids of accepted or corrected rows that stay in quarantine
    lapsed: list[str] = []  # the ids that no row has any more
    moved: dict[str, str] = {}  # the present id of each row that a change of the contract gave another


class Rollback(Record):
    """Who put an earlier build in service, or withdrew one, and why."""

    reason: str
    by: str
    at: datetime
    from_build: str
    withdrawn: bool = False


class Release(Record):
    """Who released a partition's newest build, and why."""

    reason: str
    by: str
    at: datetime
    build_id: str

    def __str__(self) -> str:
        return f"released by {self.by}: {self.reason}"


class WaitingBuild(Record):
    """A build that is newer than the one in service, and that a rollback or a withdrawal holds back."""

    build_id: str
    checked_at: datetime
    total_rows: int
    rows_passed: int
    blocked_by: list[str]

    def __str__(self) -> str:
        blocked = f", and is blocked by {', '.join(self.blocked_by)}" if self.blocked_by else ""
        return f"a newer build is waiting{blocked}"


class Report(Record):
    """Every result for one partition, or for one batch of files."""

    day: Day = None  # on which the partition starts
    partition: ShownPartition = WHOLE_TABLE
    status: DayStatus | Literal["passed"]
    total_rows: int = 0
    rows_failed_any_check: int = 0
    rows_passed: int = 0
    erased_rows: int = 0  # the source has or had them, and the counts above leave them out
    checks: dict[str, int] = {}  # failing rows of every row check
    results: list[Result] = []
    stale: bool = False  # what is published for the day is not what its inputs give now
    reasons: list[str] = []  # why the day is blocked, stale or missing
    notes: list[str] = []
    quoting: list[Sentence] = []  # each note that quotes row values, split at those values
    repaired_cells: int = 0
    totals: dict[str, Total] = {}  # the summaries' counts and sums over the whole day
    quarantined_totals: dict[str, Total] = {}  # the same, over the rows held in quarantine
    # The columns that a summary averages and that are null in some clean rows; None if it is not known.
    averaged_with_nulls: list[str] | None = None
    changes: Changes | None = None
    reviewed: Reviewed | None = None
    rollback: Rollback | None = None  # why this build is in service, or withdrawn
    release: Release | None = None
    waiting: WaitingBuild | None = None
    observations: dict[str, Observations] = {}  # by check
    assets: dict[str, int] = {}  # the rows of each asset that this build published
    sources: list[SourceVersion] = []
    fingerprints: Fingerprints | None = None
    build_id: str | None = None
    run_id: str | None = None
    checked_at: datetime | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pass_rate(self) -> float | None:
        return round(self.rows_passed / self.total_rows, 4) if self.total_rows else None

    def result(self, name: str) -> Result:
        """The result of the check with this name."""
        return {result.name: result for result in self.results}[name]

    def with_status(self, *statuses: Status) -> list[Result]:
        return [result for result in self.results if result.status in statuses]

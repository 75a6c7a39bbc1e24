"""The records that the change log is made of. None of them holds a row's values."""

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.results import Fingerprints, Record, Release, Result, Rollback, WaitingBuild

PROFILE = "profile.json"  # its name among a build's files, beside those of the tables


@dataclass(frozen=True, slots=True)  # far quicker to load than a model, and each build has six
class StoredFile:
    """A file as it was written, so that damage shows."""

    size: int
    mtime_ns: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        stat = path.stat()
        return cls(stat.st_size, stat.st_mtime_ns, file_sha256(path))


class Problem(Record):
    """A result that warned, failed or was waived, with what incidents need to know of it."""

    name: str
    status: Literal["warn", "fail", "waived"]
    message: str
    size: float = 0  # the failing share; for a check against history, the distance from the expected value
    failing_rows: int = 0
    against_history: bool = False
    columns: list[str] = []  # those that its findings name

    @classmethod
    def of(cls, result: Result) -> "Problem":
        distance = result.distance_from_expected
        return cls(
            **result.model_dump(include={"name", "status", "message", "failing_rows"}),
            size=(result.share or 0) if distance is None else distance,
            against_history=distance is not None,
            columns=sorted({finding.column for finding in result.findings}),
        )


class CheckList(Record):
    """The checks of a report. Most reports share one list, so it is stored once under its fingerprint."""

    evaluated: frozenset[str]
    not_evaluated: frozenset[str]


class Verdict(Record):
    """What the checks found at one time: in a build, or when they alone were run on a stored partition."""

    partition: Partition
    build_id: str  # it starts with the time, so ids sort in time order
    checked_at: datetime
    check_list: str
    problems: list[Problem] = []
    entry: int = 0  # the number of the log entry that has its report

    def names_with(self, status: str) -> list[str]:
        return [problem.name for problem in self.problems if problem.status == status]


class Build(Verdict):
    """One attempt at a partition. Only erasing or expiring revises it, and its record outlives its tables."""

    run_id: str
    why: list[str]
    previous: str | None = None  # the build that was current when this one was made
    total_rows: int
    rows_passed: int
    rows_failed_any_check: int
    inputs: Fingerprints
    inputs_at: datetime  # when its run read the contract and listed the source
    contract: str | None = None  # the name of its `StoredContract`
    reading: str = ""  # a fingerprint of the contract's columns and of how it reads files
    parsing: str = ""  # the same without the columns, which can be changed without the files
    parts: list[str] = []  # the source's files, or pieces of a table, that covered the partition
    checksums: str = ""  # a fingerprint of those parts as they were delivered
    tables: dict[str, int] = {}  # the rows of each
    files: dict[str, StoredFile] = {}  # its tables and its profile
    stopped: list[str] = []  # tables that did not pass, and are kept in case they are let through later
    pending: list[str] = []  # assets that it was not asked for
    lacks_rows: bool = False  # it has none, and `empty_days` does not allow that
    strays: int = 0  # its share of its parts' strays
    parts_were_empty: bool = False  # none of its parts had a row for any partition
    lapsed: list[str] | None = None  # the ids of decided rows that it lacks; None without decisions
    erased_rows: int = 0  # its other counts leave them out
    revision: int = 0  # how often its files have been stored again

    @property
    def blocked_by(self) -> list[str]:
        return self.names_with("fail")

    @property
    def status(self) -> Literal["published", "blocked"]:
        return "blocked" if self.blocked_by else "published"

    def as_waiting(self) -> WaitingBuild:
        return WaitingBuild(**dict(self), blocked_by=self.blocked_by)


class Pointer(Record):
    """What a partition serves. A table that its current build did not pass is still an earlier build's."""

    current: str
    serves: dict[str, str]  # the build of each table, and of the profile
    left_behind: list[str] = []  # the contract's assets that are an earlier build's

    @classmethod
    def to(cls, build: Build) -> "Pointer":
        """Point to all of one build, and to nothing else."""
        return cls(
            current=build.build_id, serves=dict.fromkeys([*build.tables, *build.files], build.build_id)
        )


class Hold(Rollback):
    """A rollback or a withdrawal. It lasts until a release, or until another hold takes its place."""

    partition: Partition
    to_build: str
    ended: bool = False  # before format 3, a run could end one


class StoredRelease(Release):
    partition: Partition


class Extent(Record):
    """A check's incident: its partitions, and how bad the worst of them is."""

    name: str
    first_partition: Partition
    last_partition: Partition
    severity: Literal["warn", "fail"]
    size: float
    failing_rows: int
    columns: list[str]


class Ack(Extent):
    """A person's acknowledgement of an incident, with the extent that it had then."""

    reason: str
    by: str
    at: datetime
    until: date | None = None
    expected: bool = False  # the change is the new normal


class ReviewRecord(Record):
    """Says where a review's decisions are, since they quote rows and so stay out of the log."""

    key: str
    fingerprints: dict[Partition, str]  # of the decisions that it leaves in force on each of its partitions


class Erasure(Record):
    """A person's order to remove the rows that have some value, and to keep them out."""

    column: str
    aliases: list[str] = []
    salt: str  # the home's
    digests: list[str]  # salted, of each way to write the value
    reason: str
    by: str
    at: datetime


class Catalog(Record):
    """What the views need to know, so that they can be made without the contract."""

    contract: str  # its fingerprint
    time_column: str | None
    grain: Grain = Grain()
    raw: str
    row_tables: list[str]  # raw, clean, quarantine and stray: those that keep unknown columns
    columns: dict[str, dict[str, str]]  # each table's columns and their types
    daily: list[str]  # the tables that have a file for each partition
    unknown_columns: dict[str, str] = {}
    former_columns: dict[str, str] = {}  # a renamed column's present name, by the one in older builds
    checks: list[str] = []  # every name that the history may hold
    renames: dict[str, str] = {}  # former name to present name

    @property
    def clean(self) -> str:
        return self.row_tables[1]


class Change(Record):
    """One entry of the change log. All of it happens, or none."""

    at: datetime
    home_id: str = ""  # in the first entry
    salt: str = ""  # likewise: a random secret, which is part of every hash of a row's value
    catalog: Catalog | None = None
    builds: list[Build] = []
    rechecks: list[Verdict] = []
    check_lists: dict[str, CheckList] = {}
    reports: dict[str, dict[str, Any]] = {}  # by build, without row values
    pointers: dict[Partition, Pointer | None] = {}  # None: the partition is not the dataset's after all
    holds: list[Hold] = []
    releases: list[StoredRelease] = []
    pruned: dict[Partition, list[str]] = {}  # the builds that lose their tables
    acks: list[Ack] = []
    reviews: list[ReviewRecord] = []
    erasures: list[Erasure] = []
    erasures_done: int = 0  # how many, from the first, have now been carried out
    revised: list[Build] = []  # each takes the place of the record with its id
    expired: list[Partition] = []
    sensitive: list[str] | None = None  # the columns that no evidence or profile has from now on


class StoredContract(Record):
    """A contract as builds were made with it."""

    name: str  # a fingerprint of the rest
    text: str
    parts: dict[str, str]  # what each check, column and other key meant, `extends` applied


class ServedBy(Record):
    """The Dagster deployment that has a dataset's jobs."""

    url: str | None = None
    key_prefix: list[str] = []
    has_jobs: bool = True  # `contract_checks` defines none, so there is nothing to link to


class Settings(Record):
    """The options that a home remembers. A relative place is inside the home."""

    contract: str | None = None
    source: str | None = None
    lookups: dict[str, str] = {}
    publish_to: str | None = None
    project: str | None = None  # the file that it was last run from, under its folder's name
    project_publish_to: str | None = None  # that file's, for a machine that lacks the file
    implied: dict[str, str | bool] = {}  # what Dagster's definitions say of keys that the contract leaves out
    dagster: ServedBy = ServedBy()

"""What a file's name says: whether it is data, which period it holds, and whether another holds it too.

A wrong period turns good rows into strays and a missing one costs little, so a doubtful name has none.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import date
from pathlib import Path

from cityflow_dq.days import month_of
from cityflow_dq.source.rows import Part

Period = tuple[date, date | None]  # a month, and the day in it for a daily drop

_TABLE_SUFFIX = re.compile(r"\.(?:parquet|parq|pq|[ct]sv(?:\.gz)?)$", re.I)
# These hold tables too, but as often a manifest, some notes or a backup.
_DOCUMENT_SUFFIX = re.compile(r"\.(?:(?:json|jsonl|ndjson)(?:\.gz)?|xlsx|zip)$", re.I)
_METADATA = re.compile(r"(?:^_.*|(?<![a-z])(?:manifest|meta|metadata|schema|datapackage))\.json$", re.I)
_SUFFIXES = re.compile(r"(?:\.(?:parquet|parq|pq|[ct]sv|jsonl?|ndjson|xlsx|zip|txt|gz|snappy|zstd))+$", re.I)
_LITTER = re.compile(
    r"^[.~#]|~$|^(?:__MACOSX|_temporary|_delta_log|\$RECYCLE\.BIN|@eaDir|Thumbs\.db|desktop\.ini)$"
    r"|\.(?:part|partial|filepart|crdownload|download|tmp|temp|swp|bak)(?:\.[a-z.]+)?$",
    re.I,
)
_COPY_MARK = re.compile(r"^copy of | ?\(\d{1,3}\)|(?: - |[ _-])copy(?: \d+)?$| \([^()]*copy[^()]*\)", re.I)

_YEAR = r"(?:19[7-9]|20\d)\d"
_DATE = re.compile(
    rf"(?<!\d)(?P<year>{_YEAR})(?P<gap>[-_.]?)(?P<month>0[1-9]|1[0-2])"
    r"(?:(?P=gap)(?P<day>\d\d)(?![-_ ]?of[-_ ]?\d))?(?!\d)",
    re.I,
)
_LONE_YEAR = re.compile(rf"(?<!\d){_YEAR}(?![\da-z])", re.I)
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.I)
_STAMP = re.compile(
    r"(?<![a-z])(?:(?:export|download|extract|dump)(?:ed)?|generated|created|updated|snapshot|backup|as.?of)"
    rf"(?:[-_ ](?:on|at))?[-_ ]*{_YEAR}[-_.]?\d\d[-_.]?\d\d(?:[-_ t]\d\d(?:[-_.:]?\d\d){{1,2}}z?)?(?!\d)",
    re.I,
)
# Open-data portals name a download for the dataset's title and the day on which it was fetched.
_PORTAL_DOWNLOAD = re.compile(rf"(?:^|_)[A-Z][^_]*_(?:[^_]*_)*[A-Z][^_]*_+{_YEAR}\d{{4}}$")
_SPAN_WORD = r"(?:to|thru|through|till?|until|since|from|before|after|and|onwards?|ytd|week|wk|quarter|fy)"
_DOUBTFUL_BEFORE = re.compile(
    rf"(?:(?<![a-z])(?:{_SPAN_WORD}|id|no|v|version)[-_ #]*"
    r"|(?<![a-z\d])\d\d?[-_.]\d\d?[-_.]"  # the end of 15-01-2024
    r"|(?:\d|(?<![a-z]))[a-f]+)$",  # the middle of a hash
    re.I,
)
_DOUBTFUL_AFTER = re.compile(
    rf"[-_ ]*(?:{_SPAN_WORD}(?![a-z])|of[-_ ]?\d)|(?!part|chunk)[a-z]|\+|(?:-|\.\.)\d\d(?![\da-z]|.?of)", re.I
)
_TIME_OF_DAY = re.compile(r"[-_ ](?!0000)(?:[01]\d|2[0-3])(?:[-_.:]?[0-5]\d){1,2}(?!\d)")
_NUMBERED = re.compile(r"(?<![a-z])(?:part|chunk|batch|job|run|order|invoice|customer|store)[-_ #]*$", re.I)
_HIVE_DATE_KEYS = ("date", "day", "dt", "ds", "month", "year_month")


def source_file(path: Path, name: str | None = None, *, is_snapshot: bool = False) -> Part:
    """Give a file the month, and perhaps the day, that its name or its Hive folders state."""
    name = name or path.name
    if is_snapshot and (taken := file_date(name)):
        return Part(name, path, month_of(taken), taken)
    *folders, base = name.split("/")
    periods = [found for found in (_period_in_name(base), _period_in_folders(folders)) if found]
    months = {month for month, _ in periods}
    if len(months) != 1:
        return Part(name, path)
    days = {day for _, day in periods if day}
    return Part(name, path, months.pop(), days.pop() if len(days) == 1 else None)


def file_date(name: str) -> date | None:
    """The date that a name gives a snapshot. An export's stamp counts here, and a month gives its first day."""
    named = source_file(Path(name), name)
    written = (_period(*date_.group("year", "month", "day")) for date_ in _DATE.finditer(_UUID.sub("", name)))
    dates = {day or month for month, day in filter(None, written)}
    return named.day or (dates.pop() if len(dates) == 1 else named.month)


def is_data(name: str) -> bool:
    is_document = _DOCUMENT_SUFFIX.search(name) and not _METADATA.search(name)
    return bool(is_document or _TABLE_SUFFIX.search(name))


def companions(names: Collection[str]) -> list[str]:
    """The JSON, Excel and ZIP files that only accompany a folder's Parquet and CSV files.

    One is a delivery of its own when it is named like those and cannot be a copy of them.
    """
    documents = [name for name in names if _DOCUMENT_SUFFIX.search(name)]
    series: dict[str, list[Part]] = defaultdict(list)
    for name in filter(_TABLE_SUFFIX.search, names if documents else ()):
        series[_series(name)].append(source_file(Path(name), name))

    def accompanies(name: str) -> bool:
        document, alike = source_file(Path(name), name), series.get(_series(name), [])
        return not alike or any(_may_repeat(document, table) for table in alike)

    return list(filter(accompanies, documents)) if series else []


def _series(name: str) -> str:
    """A name without what tells one delivery from the next: its date, number or letter."""
    stem = _DATE.sub("*", _UUID.sub("", _stem(name.rpartition("/")[2]))).casefold()
    return re.sub(r"[-_. ]+", "_", re.sub(r"\d+|(?<![a-z])[a-z](?![a-z])", "#", stem))


def _may_repeat(document: Part, table: Part) -> bool:
    if not document.month and document.name.lower().endswith(".zip"):
        return True
    if document.month != table.month or (document.day and table.day and document.day != table.day):
        return False
    one, other = (_identity(file, across_folders=True) for file in (document, table))
    return document.day != table.day or one == other


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, a partial copy, or left by an editor or the system."""
    return bool(_LITTER.search(name))


def conflicts(files: Iterable[Part]) -> dict[str, str]:
    """A message for each file that is another form or copy of one of the others."""
    groups = defaultdict(list)
    for file in files:
        groups[_identity(file)].append(file)
    return {file.name: _twice(group) for group in groups.values() if len(group) > 1 for file in group}


def is_same_name(one: str, other: str) -> bool:
    """Whether two names differ only as a file's other form or copy would."""
    first, second = (_identity(source_file(Path(name), name)) for name in (one, other))
    return first == second


def _identity(file: Part, across_folders: bool = False) -> tuple[object, ...]:
    *folders, base = file.name.split("/")
    stem = _stem(base).casefold()
    if file.month or across_folders:
        # Hive folders divide a period (vendor=1, vendor=2); plain ones repeat it (old, new).
        folders = [folder for folder in folders if "=" in folder]
    if file.month:
        stem = re.sub(r"[-_. ]+", "_", _DATE.sub("*", stem))
    return file.month, file.day, stem, *folders


def _twice(group: list[Part]) -> str:
    first = group[0]
    period = first.day or (f"{first.month:%Y-%m}" if first.month else "the same data")
    return (
        f"{' and '.join(file.name for file in group)} each seem to hold {period}, which would double its "
        "rows. Keep one, or if they are different parts, name them so (_part1, _part2)."
    )


def _stem(base: str) -> str:
    return _SUFFIXES.sub("", _COPY_MARK.sub("", _SUFFIXES.sub("", base)))


def _period_in_name(base: str) -> Period | None:
    stem = _STAMP.sub("", _UUID.sub("", _stem(base)))
    match = _DATE.search(stem)
    if not match or _PORTAL_DOWNLOAD.search(stem):
        return None
    before, after = stem[: match.start()], stem[match.end() :]
    doubts = (
        _DATE.search(after),
        _LONE_YEAR.search(f"{before} {after}"),
        _DOUBTFUL_BEFORE.search(before),
        _DOUBTFUL_AFTER.match(after),
        match["day"] and _TIME_OF_DAY.match(after),
        not match["gap"] and _NUMBERED.search(before),
    )
    return None if any(doubts) else _period(match["year"], match["month"], match["day"])


def _period_in_folders(folders: list[str]) -> Period | None:
    values = dict(folder.lower().split("=", 1) for folder in folders if "=" in folder)
    for key in _HIVE_DATE_KEYS:
        if match := _DATE.fullmatch(values.get(key, "")):
            return _period(match["year"], match["month"], match["day"] or values.get("day"))
    if re.fullmatch(_YEAR, values.get("year", "")) and "month" in values:
        return _period(values["year"], values["month"], values.get("day"))
    return None


def _period(year: str, month: str, day: str | None) -> Period | None:
    try:
        first = date(int(year), int(month), 1)
        return first, first.replace(day=int(day)) if day else None
    except (ValueError, OverflowError):
        return None

"""Read a file's name: whether it is data, which period it holds, and whether another file holds it too.

A wrong period turns good rows into strays, while a missing one costs little. So a doubtful name gives none.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from cityflow_dq.days import month_of
from cityflow_dq.partitions import Grain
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
_EXPORT_STAMP = re.compile(  # says when the file was made, and not which rows it holds
    r"(?<![a-z])(?:(?:export|download|extract|dump)(?:ed)?|generated|created|updated|snapshot|backup|as.?of)"
    rf"(?:[-_ ](?:on|at))?[-_ ]*{_YEAR}[-_.]?\d\d[-_.]?\d\d(?:[-_ t]\d\d(?:[-_.:]?\d\d){{1,2}}z?)?(?!\d)",
    re.I,
)
# Open-data portals name a download for the dataset's title and the day on which it was fetched.
_PORTAL_DOWNLOAD = re.compile(rf"(?:^|_)[A-Z][^_]*_(?:[^_]*_)*[A-Z][^_]*_+{_YEAR}\d{{4}}$")
# Text beside a date that makes it one end of a range, or part of an id, a version or a count such as "01 of 12".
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
_HOUR = re.compile(
    rf"({_YEAR}[-_.]?\d\d[-_.]?\d\d)[-_. t]?([01]\d|2[0-3])(?:[-_.:]?00){{0,2}}(z?)(?![-_.:+]?\d)", re.I
)
_HOUR_FOLDER = re.compile(r"(?:^|/)(?:hour|hr|hh)=([01]?\d|2[0-3])/", re.I)
_ISO_WEEK = re.compile(rf"(?<!\d)({_YEAR})[-_]?w(\d\d)(?!\d|.*w\d)", re.I)
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NAME = rf"(?<![a-z])({'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)})(?![a-z])"


def source_file(
    path: Path, name: str | None = None, *, is_snapshot: bool = False, grain: Grain | None = None
) -> Part:
    """Make a file's part, with the period that its name or its Hive folders state.

    An hour, a week and the name of a month count only under a `grain` of that length. A snapshot is a file
    whose time column has `from: file_date`.
    """
    name = name or path.name
    plain, hour = _with_plain_date(name, grain or Grain())
    if is_snapshot and (taken := file_date(plain)):
        return Part(name, path, month_of(taken), taken, hour)
    file = _dated_file(plain, path)
    return replace(file, name=name, hour=hour if file.day else None)


def _with_plain_date(name: str, grain: Grain) -> tuple[str, int | None]:
    """Rewrite an hour, an ISO week or a month's name in a file's name as a plain date. Give the hour beside it."""
    if grain.length == "hour" and (folder := _HOUR_FOLDER.search(name)):
        return name, int(folder[1])
    if grain.length == "hour" and (hour := _HOUR.search(name)) and (grain.timezone == "UTC" or not hour[3]):
        return name.replace(hour[0], hour[1]), int(hour[2])
    if grain.length == "week" and not grain.week_start and (week := _ISO_WEEK.search(name)):
        with suppress(ValueError):
            return name.replace(week[0], str(date.fromisocalendar(int(week[1]), int(week[2]), 1))), None
    if grain.length == "month" and len(months := re.findall(_MONTH_NAME, name, re.I)) == 1:
        number = [each[:3] for each in _MONTHS].index(months[0][:3].lower()) + 1
        with_year = rf"{months[0]}[-_. ]?({_YEAR})(?!\d)|(?<!\d)({_YEAR})[-_. ]?{months[0]}"
        return re.sub(with_year, rf"\1\g<2>-{number:02}", name), None
    return name, None


def _dated_file(name: str, path: Path) -> Part:
    *folders, base = name.split("/")
    periods = [found for found in (_period_in_name(base), _period_in_folders(folders)) if found]
    months = {month for month, _ in periods}
    if len(months) != 1:
        return Part(name, path)
    days = {day for _, day in periods if day}
    return Part(name, path, months.pop(), days.pop() if len(days) == 1 else None)


def file_date(name: str) -> date | None:
    """Give the date for `from: file_date`. Here an export's stamp counts too, and a month gives its first day."""
    named = source_file(Path(name), name)
    written = (_period(*date_.group("year", "month", "day")) for date_ in _DATE.finditer(_UUID.sub("", name)))
    dates = {day or month for month, day in filter(None, written)}
    return named.day or (dates.pop() if len(dates) == 1 else named.month)


def is_data(name: str) -> bool:
    is_document = _DOCUMENT_SUFFIX.search(name) and not _METADATA.search(name)
    return bool(is_document or _TABLE_SUFFIX.search(name))


def companions(names: Collection[str]) -> list[str]:
    """List the JSON, Excel and ZIP files that only accompany a folder's Parquet and CSV files.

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
    """Reduce a name to what a series of deliveries has in common, by masking its date, number or letter."""
    stem = _DATE.sub("*", _UUID.sub("", _stem(name.rpartition("/")[2]))).casefold()
    return re.sub(r"[-_. ]+", "_", re.sub(r"\d+|(?<![a-z])[a-z](?![a-z])", "#", stem))


def _may_repeat(document: Part, table: Part) -> bool:
    """Tell whether a JSON, Excel or ZIP file may hold the same rows as a Parquet or CSV file."""
    if not document.month and document.name.lower().endswith(".zip"):
        return True
    if document.month != table.month or (document.day and table.day and document.day != table.day):
        return False
    one, other = (_identity(file, across_folders=True) for file in (document, table))
    return document.day != table.day or one == other


def is_litter(name: str) -> bool:
    """Tell whether a file or folder is hidden, a partial copy, or left by an editor or the system."""
    return bool(_LITTER.search(name))


def conflicts(files: Iterable[Part]) -> dict[str, str]:
    """Give a message for each file that is another form or copy of one of the others."""
    groups = defaultdict(list)
    for file in files:
        groups[_identity(file)].append(file)
    return {
        file.name: _conflict_message(group) for group in groups.values() if len(group) > 1 for file in group
    }


def is_same_name(one: str, other: str) -> bool:
    """Tell whether two names differ only as a file's other form or copy would."""
    first, second = (_identity(source_file(Path(name), name)) for name in (one, other))
    return first == second


def _identity(file: Part, across_folders: bool = False) -> tuple[object, ...]:
    """Give what a file has in common with its copies and its other formats."""
    *folders, base = file.name.split("/")
    stem = _stem(base).casefold()
    if file.month or across_folders:
        # Hive folders divide a period (vendor=1, vendor=2); plain ones repeat it (old, new).
        folders = [folder for folder in folders if "=" in folder]
    if file.month:
        stem = re.sub(r"[-_. ]+", "_", _DATE.sub("*", stem))
    return file.month, file.day, stem, *folders


def _conflict_message(group: list[Part]) -> str:
    first = group[0]
    period = first.day or (f"{first.month:%Y-%m}" if first.month else "the same data")
    return (
        f"{' and '.join(file.name for file in group)} each seem to hold {period}, which would double its "
        "rows. Keep one, or if they are different parts, name them so (_part1, _part2)."
    )


def _stem(base: str) -> str:
    """Drop a name's endings, and any mark of a copy such as `(1)`."""
    return _SUFFIXES.sub("", _COPY_MARK.sub("", _SUFFIXES.sub("", base)))


def _period_in_name(base: str) -> Period | None:
    stem = _EXPORT_STAMP.sub("", _UUID.sub("", _stem(base)))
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

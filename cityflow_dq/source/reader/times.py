"""Read dates and times that are written as text, and find whether a file puts the day or the month first."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from cityflow_dq import sql
from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.numbers import once
from cityflow_dq.source.reader.table import Field, Table, quoted
from cityflow_dq.source.rows import Part, SchemaFindings

DateOrder = Literal["month_first", "day_first"]
ORDERS: tuple[DateOrder, DateOrder] = ("month_first", "day_first")

_ISO = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[/.]\d\d?[/.]\d\d"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{8}"
_NAMED_MONTH = r"\d\d?[ -][a-z]{3,9}[ -](?:\d{4}|\d\d)|[a-z]{3,9} \d\d?,? \d{4}"
_OFFSET = r"z|utc|gmt|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?"
_CLOCK = rf"(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)? ?({_OFFSET})?"
_TIME = rf"^(?:({_YEAR_FIRST})|({_YEAR_LAST})|({_NAMED_MONTH}))(?:(?:,? |t){_CLOCK})?$"
_PARTS = ["year_first", "year_last", "named", "hour", "minute", "second", "fraction", "half", "zone"]
# The commonest form after ISO. It is read by `strptime`, which is much quicker than reading it by parts.
_USUAL = r"\d\d?/\d\d?/\d{4} (\d\d?:\d\d(:\d\d)?|(0?[1-9]|1[0-2]):\d\d:\d\d [AP]M)"
_DAY_AND_MONTH = {"month_first": "%m/%d", "day_first": "%d/%m"}
_NAMED_FORMATS = ["%d %b %y", "%d %B %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_DECISIVE_SHARE = 0.05  # fewer of a file's dates than this may be typing mistakes
_MIXED_SHARE = 0.1  # with more dates than this in the other order, a file has both


@dataclass(frozen=True)
class Zones:
    """How times become wall-clock times in the contract's zone."""

    target: str = "UTC"
    converts_offsets: bool = False  # otherwise a time's offset is ignored
    assumed: str | None = None  # the zone of a time without one, unless that is the target

    @classmethod
    def of(cls, layout: Layout) -> "Zones":
        assumed = None if layout.reading.timezone == layout.timezone else layout.reading.timezone
        return cls(layout.timezone, layout.reading.offsets == "convert", assumed)

    def from_instant(self, instant: str) -> str:
        """Give SQL that converts a TIMESTAMPTZ."""
        return f"timezone({sql.literal(self.target)}, {instant})"

    def from_local(self, time: str) -> str:
        """Give SQL that converts a time that has no zone."""
        if not self.assumed:
            return time
        return f"try(timezone({sql.literal(self.target)}, timezone({sql.literal(self.assumed)}, {time})))"


def repeated_offset(wall: str, utc: str, timezone: str) -> str:
    """Give SQL for a time's UTC offset in seconds, if it is within two hours of the clocks going back."""
    zone = sql.literal(timezone)
    elapsed = f"epoch(timezone({zone}, {wall})) - epoch(timezone({zone}, {wall} - INTERVAL 2 HOUR))"
    is_instant = f"timezone({zone}, timezone('UTC', utc)) = {wall}"  # a time without an offset is not
    offset = f"CASE WHEN {is_instant} THEN epoch({wall} - utc)::INTEGER END"
    return f"CASE WHEN {elapsed} > 2 * 3600 + 1 THEN {once('utc', utc, offset)} END"


def _tidy(text: str) -> str:
    return rf"lower(trim(regexp_replace({text}, '[\s\x{{a0}}\x{{202f}}]+', ' ', 'g')))"


def timestamp(text: str, order: DateOrder, zones: Zones) -> str:
    """Give SQL for the text as a TIMESTAMP.

    DuckDB's own cast drops PM and offsets and takes `1/2/24` for the year 1, so it sees only ISO text.
    """
    day = _DAY_AND_MONTH[order]
    usual_formats = [f"{day}/%Y {clock}" for clock in ("%I:%M:%S %p", "%H:%M:%S", "%H:%M")]
    iso = zones.from_local(f"TRY_CAST({text} AS TIMESTAMP)")
    with_offset = zones.from_instant(f"TRY_CAST({text} AS TIMESTAMPTZ)") if zones.converts_offsets else iso
    usual = zones.from_local(f"try_strptime({text}, {sql.literal(usual_formats)})")
    parts = f"regexp_extract({_tidy(text)}, '{_TIME}', {sql.literal(_PARTS)})"
    return rf"""CASE
        WHEN regexp_full_match({text}, '{_ISO}|\d{{4}}-\d\d-\d\d') THEN {iso}
        WHEN regexp_full_match({text}, '{_ISO}(Z|[+-](0\d|1[0-4]):[0-5]\d)') THEN {with_offset}
        WHEN regexp_full_match({text}, '{_USUAL}') THEN {usual}
        WHEN {text} <> '' THEN {once("part", parts, _from_parts(day, zones))} END"""


def _from_parts(day_and_month: str, zones: Zones) -> str:
    """Give SQL that makes a time of `part`, a struct with the groups of the pattern _TIME."""

    def whole(name: str) -> str:
        return f"coalesce(TRY_CAST(part.{name} AS BIGINT), 0)"

    day = f"""CASE
        WHEN part.year_last <> '' THEN
            try_strptime(translate(part.year_last, '-.', '//'), ['{day_and_month}/%y', '{day_and_month}/%Y'])
        WHEN part.named <> '' THEN
            try_strptime(translate(part.named, '-,', ' '), {sql.literal(_NAMED_FORMATS)})
        ELSE try_strptime(translate(part.year_first, '-.', '//'), ['%Y/%m/%d', '%Y%m%d']) END"""
    hour = f"""CASE
        WHEN part.half = '' THEN CASE WHEN {whole("hour")} < 24 THEN {whole("hour")} END
        WHEN {whole("hour")} BETWEEN 1 AND 12 THEN {whole("hour")} % 12 + if(part.half = 'p', 12, 0) END"""
    seconds = f"({hour}) * 3600 + {whole('minute')} * 60 + {whole('second')}"
    local = (
        f"({day}) + to_microseconds(({seconds}) * 1000000 + TRY_CAST(rpad(part.fraction, 6, '0') AS BIGINT))"
    )
    if not zones.converts_offsets:
        return zones.from_local(local)
    offset = "CASE WHEN part.zone[1] IN ('+', '-') THEN part.zone ELSE '+00' END"
    instant = f"TRY_CAST(strftime(local, '%Y-%m-%d %H:%M:%S.%f') || {offset} AS TIMESTAMPTZ)"
    converted = f"if(part.zone = '', {zones.from_local('local')}, {zones.from_instant(instant)})"
    return once("local", local, converted)


@dataclass(frozen=True)
class TimeSurvey:
    """What one text column's times look like."""

    dates: dict[str, int]  # each date that ends in its year, and how often it occurs
    has_offsets: bool


def survey_times(con: sql.Connection, table: Table, fields: dict[str, Field]) -> dict[str, TimeSurvey]:
    """Survey the text columns that hold times, in one query."""
    if not fields:
        return {}
    measures = []
    for text in (field.sql for field in fields.values()):
        pad = r"[\s\x{a0}\x{202f}]*"
        unless_iso = f"CASE WHEN {text} LIKE '____-__-__ __:__:__' THEN NULL"  # the cheapest test
        offset = rf"(?i):\d\d([.,]\d+)? ?([ap]m)? ?({_OFFSET}){pad}$"
        measures += [
            rf"""histogram({unless_iso} WHEN {text} LIKE '__/__/____ %' THEN {text}[:10]
                ELSE regexp_extract({text}, '^{pad}({_YEAR_LAST})', 1) END)""",
            f"bool_or({unless_iso} ELSE regexp_matches({text}, '{offset}') END)",
        ]
    found = sql.one_row(con, f"SELECT {', '.join(measures)} FROM {table.relation}")
    surveys = {}
    for name, dates, offsets in zip(fields, found[0::2], found[1::2], strict=True):
        year_last = {text: count for text, count in (dates or {}).items() if re.fullmatch(_YEAR_LAST, text)}
        surveys[name] = TimeSurvey(year_last, bool(offsets))
    return surveys


def _readings(text: str) -> dict[DateOrder, date]:
    """Give the date that a text means in each order in which it is valid."""
    slashed = re.sub("[-.]", "/", text)
    year = "%y" if slashed[-3] == "/" else "%Y"
    readings = {}
    for order in ORDERS:
        with suppress(ValueError):
            readings[order] = datetime.strptime(slashed, f"{_DAY_AND_MONTH[order]}/{year}").date()
    return readings


class _Evidence:
    """Counts the dates that speak for each order. The best column's count is taken, so one bad row is one vote."""

    def __init__(self, surveys: dict[str, TimeSurvey], file: Part, time_column: str | None) -> None:
        self.by_values: Counter[DateOrder] = Counter()  # the dates that only this order can read
        self.by_name: Counter[DateOrder] = Counter()  # the dates that fit the file's name in this order
        self.examples: dict[DateOrder, str] = {}
        self.ambiguous = ""  # a date that the two orders read differently
        self.dates = max((sum(survey.dates.values()) for survey in surveys.values()), default=0)
        for name, survey in surveys.items():
            votes: Counter[DateOrder] = Counter()
            for text, count in survey.dates.items():
                readings = _readings(text)
                if len(readings) == 1:
                    [order] = readings
                    votes[order] += count
                    self.examples.setdefault(order, text)
                elif len(set(readings.values())) == 2:
                    self.ambiguous = self.ambiguous or text
                    if time_column in (name, None):
                        self.by_name.update({o: count for o, on in readings.items() if file.is_named_for(on)})
            self.by_values |= votes


def _leader(votes: Counter[DateOrder]) -> tuple[DateOrder, int, int]:
    """Give the order with more votes, its votes, and the other's."""
    first, second = sorted(ORDERS, key=lambda order: -votes[order])
    return first, votes[first], votes[second]


def find_date_order(
    surveys: dict[str, TimeSurvey], file: Part, layout: Layout, findings: SchemaFindings
) -> DateOrder:
    """Find the order by the values, then the file's name, then the contract. A few odd values do not decide."""
    evidence = _Evidence(surveys, file, layout.time_column)
    order, votes, against = _leader(evidence.by_values)
    order_by_name, name_votes, name_votes_against = _leader(evidence.by_name)
    if not (votes or evidence.ambiguous):
        return order  # both orders read the file alike
    if against > max(1, votes * _MIXED_SHARE):
        findings.refuse(
            f"The dates are in both orders: {' and '.join(map(quoted, evidence.examples.values()))}. "
            "Export the file again with ISO dates."
        )
        return ORDERS[0]
    is_clear = votes - against >= max(min(2, evidence.dates), evidence.dates * _DECISIVE_SHARE)
    if not is_clear and name_votes > name_votes_against:
        order, reason = order_by_name, "to fit the file's name"
    elif not is_clear and layout.reading.date_order:
        order, reason = layout.reading.date_order, "as the contract says"
    elif votes > against:
        reason = f"as in {quoted(evidence.examples[order])}"
    else:
        findings.refuse(
            f"Nothing settles whether {quoted(evidence.ambiguous or evidence.examples[order])} has the day or "
            "the month first. Set `reading.date_order` to `month_first` or `day_first`, "
            "or put the month in the file's name."
        )
        return ORDERS[0]
    words = order.replace("_", " ")
    if layout.reading.date_order not in (None, order):
        findings.refuse(
            f"The dates read {words}, {reason}, but `reading.date_order` says otherwise. "
            "Correct or remove that key, or export the file again.",
            key="date_order",
            guess=order,
        )
    findings.note(f"Dates were read {words}, {reason}.")
    return order

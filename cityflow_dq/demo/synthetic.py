"""Months of synthetic trips in the layout of the TLC's yellow files of 2024, with their usual flaws.

Each value is a function of the seed and the row's number, so the rows stream through DuckDB into the file.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random
from typing import Literal
from zoneinfo import ZoneInfo

from cityflow_dq.days import days_between, month_end, month_of
from cityflow_dq.demo import zones
from cityflow_dq.sql import connect, literal

IncidentKind = Literal["vendor_outage", "negative_fares", "missing_passengers", "lost_tips"]

# The shares and the weekly and hourly patterns below resemble those of the real trips.
_FLEX_SHARE = 0.047
_REFUND_SHARE = 0.012
_FLAW_SHARE = 0.00002  # of each: a distance, a fare and a passenger count out of range, a negative duration
_DEMO_TRIPS_PER_DAY = 3000  # enough for steady baselines, and few enough for a quick demo
_GROUP_ROWS = 1_048_576  # as in the real files
_WEEK = (0.86, 0.97, 1.04, 1.11, 1.06, 1.07, 0.89)  # trips from Monday on, relative to an average day
_HOLIDAY = 0.74  # trips on a holiday, relative to that weekday's
_DAILY_NOISE = 0.025
_WORKDAY_HOURS = (16, 8, 4, 3, 3, 7, 16, 33, 46, 48, 49, 51, 55, 56, 62, 65, 65, 72, 76, 63, 57, 56, 50, 35)
_WEEKEND_HOURS = (48, 41, 29, 18, 8, 5, 9, 12, 18, 33, 43, 51, 58, 59, 62, 63, 65, 63, 64, 59, 49, 48, 46, 44)


@dataclass(frozen=True)
class PlantedIncident:
    """A fault that is planted in one day's trips."""

    day: date
    description: str
    kind: IncidentKind


_DEMO_INCIDENTS = (
    *(PlantedIncident(date(2024, 5, 6 + n), "Vendor 1 sends no trips.", "vendor_outage") for n in (1, 2, 3)),
    PlantedIncident(
        date(2024, 5, 15), f"Vendor 2's fares from zone {zones.BUSIEST} turn negative.", "negative_fares"
    ),
    PlantedIncident(
        date(2024, 5, 22), "Seven trips in ten lose their passenger count.", "missing_passengers"
    ),
    PlantedIncident(
        date(2024, 5, 29), "Vendor 1's tips all arrive as zero, which breaks no rule.", "lost_tips"
    ),
)


def write_demo_source(folder: Path) -> list[PlantedIncident]:
    """Write the zones, two small months and their contract. Return the planted incidents."""
    zones.write_zones(folder / "taxi_zone_lookup.csv")
    for month in (date(2024, 4, 1), date(2024, 5, 1)):
        path = folder / f"yellow_tripdata_{month:%Y-%m}.parquet"
        write_month(path, month, _DEMO_TRIPS_PER_DAY * month_end(month).day, incidents=_DEMO_INCIDENTS)
    contract = "extends: yellow\ndescription: Synthetic yellow taxi trips, not the TLC's data.\nlast_day: 2024-05-31\n"
    (folder / "contract.yaml").write_text(contract, encoding="utf-8")
    return list(_DEMO_INCIDENTS)


def write_month(
    path: Path, month: date, rows: int, *, seed: int = 0, incidents: Collection[PlantedIncident] = ()
) -> None:
    """Write `rows` trips as Parquet, less any that an outage removes; the same seed gives the same file."""
    if rows < 0:
        raise ValueError(f"rows must not be negative, and is {rows}")
    query = _trips(month_of(month), rows, seed, incidents)
    options = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {_GROUP_ROWS}"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.part")
    with connect() as con:
        con.execute("SET threads = 1")  # keeps the order, and one row group in memory
        con.execute(f"COPY ({query}) TO {literal(partial)} ({options}, WRITE_BLOOM_FILTER false)")
    partial.replace(path)


def _hour_batches(month: date, rows: int, seed: int) -> str:
    """Write a query with a row for each batch of trips: its hour, whether it is Flex Fare, its size and first row."""
    weights = _hourly_weights(month, seed)
    strays = min(rows // 10_000, max(6, round(rows / 165_000)))  # a real month has about 18
    flex = round(rows * _FLEX_SHARE)
    first, hour = min(weights), timedelta(hours=1)
    long_ago = datetime(2009 if month.year > 2009 else 2002, 1, 1)  # a meter whose clock was reset
    before, ancient, after = _apportion(strays, (3, 1, 1))
    ordinary = zip(weights, _apportion(rows - strays - flex, weights.values()), strict=True)
    batches = [(first - hour, False, before), *((start, False, size) for start, size in ordinary)]
    batches.insert(len(batches) // 3, (long_ago, False, ancient))
    batches.append((max(weights) + hour, False, after))
    # As in the real files, the Flex Fare trips come last and go through the month again.
    batches += [
        (start, True, size) for start, size in zip(weights, _apportion(flex, weights.values()), strict=True)
    ]
    starts = accumulate((size for _, _, size in batches), initial=0)
    # One text to cast, since a VALUES list this long takes longer to plan than a small month to write.
    text = ", ".join(str((str(at), *rest, row)) for (at, *rest), row in zip(batches, starts, strict=False))
    fields = "hour TIMESTAMP, flex BOOLEAN, size BIGINT, first_row BIGINT"
    return f"SELECT unnest({literal(f'[{text}]')}::STRUCT({fields})[], recursive := true)"


def _hourly_weights(month: date, seed: int) -> dict[datetime, float]:
    """Say how busy each wall-clock hour of the month is."""
    from holidays import country_holidays

    holidays = country_holidays("US", years=month.year)
    weights = {}
    for day in days_between(month, month_end(month)):
        noise = 1 + _DAILY_NOISE * (2 * Random(f"{seed} {day}").random() - 1)
        level = _WEEK[day.weekday()] * (_HOLIDAY if day in holidays else 1) * noise
        shape = _WEEKEND_HOURS if day.weekday() >= 5 or day in holidays else _WORKDAY_HOURS
        for hour, weight in enumerate(shape):
            if _exists(start := datetime.combine(day, time(hour))):
                weights[start] = level * weight / sum(shape)
    return weights


def _apportion(total: int, weights: Iterable[float]) -> list[int]:
    """Divide `total` exactly into whole numbers, in proportion to the weights."""
    running = list(accumulate(weights, initial=0.0))
    return [end - start for start, end in pairwise(round(total * part / running[-1]) for part in running)]


def _exists(wall_clock: datetime) -> bool:
    """Tell whether a time is outside the hour that daylight saving skips."""
    zone = ZoneInfo("America/New_York")
    return wall_clock.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).hour == wall_clock.hour


def _pick(shares: Mapping[int, float], draw: str, slots: int = 1000) -> str:
    """Write SQL that turns a uniform draw into one of the values, each with its share."""
    sizes = _apportion(slots, shares.values())
    table = ",".join(str(value) for value, size in zip(shares, sizes, strict=True) for _ in range(size))
    return f"('[{table}]'::INTEGER[])[1 + floor({draw} * {slots})::INTEGER]"


def _trips(month: date, rows: int, seed: int, incidents: Collection[PlantedIncident]) -> str:
    salt = int(Random(f"{seed} {month}").random() * 2**53)

    def draw(stream: int, row: str = "trip") -> str:
        """Write SQL for a uniform number between 0 and 1. Each stream is independent of the others."""
        return f"(((hash({salt} + {row} * 32 + {stream}) >> 24)::DOUBLE + 0.5) / {2**40})"

    def during(kind: IncidentKind) -> str:
        days = [incident.day for incident in incidents if incident.kind == kind]
        return f"hour::DATE IN ({', '.join(map(literal, days))})" if days else "false"

    def flaw(number: int) -> str:
        """Write a condition that picks the few trips with one flaw. No trip has two."""
        return f"floor(luck / {_FLAW_SHARE}) = {number}"

    passengers = {0: 1, 1: 77.5, 2: 14.4, 3: 3.2, 4: 1.8, 5: 1.2, 6: 0.9}
    return f"""
    WITH blocks AS (  -- in two steps, or every row's number would be in memory at once
        SELECT *, unnest(range(0, size, 256)) AS block FROM ({_hour_batches(month, rows, seed)})
    ), numbered AS (
        SELECT *, unnest(range(block, least(block + 256, size))) AS position FROM blocks
    ), with_refunds AS (  -- a refund repeats the trip before it
        SELECT hour, flex, size // 3600 + 1 AS laps,
            position % 2 = 1 AND NOT flex
                AND {draw(0, "(first_row + position)")} < {2 * _REFUND_SHARE} AS refund,
            position - refund::INTEGER AS place, first_row + place AS trip
        FROM numbered
    ), drawn AS (
        SELECT *,
            CASE WHEN {draw(1)} < 0.25 THEN 1 ELSE 2 END AS vendor,
            {_pick(zones.PICKUP_SHARES, draw(2), 10_000)} AS origin,
            {_pick(zones.DROPOFF_SHARES, draw(3), 10_000)} AS destination,
            {_pick(passengers, draw(4))} AS passengers,
            CASE WHEN flex THEN 0 ELSE {_pick({1: 83, 2: 15.7, 3: 0.5, 4: 0.8}, draw(5))} END AS payment,
            {_pick({0: 6, 10: 10, 15: 12, 20: 52, 25: 15, 30: 5}, draw(6))} / 100 AS tip_rate,
            sqrt(-2 * ln({draw(7)})) * cos(2 * pi() * {draw(8)}) AS normal,
            {draw(9)} + {draw(10)} AS traffic, {draw(11)} AS luck, {draw(12)} AS tariff,
            hour(hour) AS clock, isodow(hour) <= 5 AS workday,
            {zones.FAR_AIRPORT} IN (origin, destination) AS far,
            {zones.NEAR_AIRPORT} IN (origin, destination) AS near
        FROM with_refunds
    ), driven AS (
        SELECT *,
            round(CASE WHEN luck > 0.985 THEN 0 WHEN far THEN 17 * exp(0.15 * normal)
                       WHEN near THEN 9.5 * exp(0.2 * normal) ELSE least(1.55 * exp(0.75 * normal), 60) END,
                  CASE WHEN vendor = 1 THEN 1 ELSE 2 END) AS miles,
            (45 + pow(miles, 0.65) * CASE WHEN clock BETWEEN 8 AND 19 THEN 470 ELSE 370 END
                * (0.45 + 0.55 * traffic))::INTEGER AS seconds,
            CASE WHEN far AND tariff < 0.62 THEN 2 WHEN destination = 1 THEN 3 WHEN tariff > 0.994 THEN 5
                 WHEN destination = 265 THEN 4 WHEN vendor = 1 AND tariff > 0.955 THEN 99 ELSE 1 END AS rate
        FROM drawn
        WHERE NOT (vendor = 1 AND {during("vendor_outage")})
    ), priced AS (
        SELECT *,
            -- Each lap of 3,600 trips takes every second of the hour once, and the lap is the duration's
            -- remainder. So no two trips share both times, and no row repeats.
            hash({salt} + trip - place % 3600) AS shuffle,
            (place % 3600 * 1327 + (shuffle % 3600)::BIGINT) % 3600 AS slot,
            (slot + (hash(shuffle // 2 + (slot // 60)::UBIGINT) % 60)::BIGINT) % 60 AS minute,
            hour + to_seconds(minute * 60 + (slot // 60 + minute * 7) % 60) AS pickup,
            (seconds // laps * laps + place // 3600) * CASE WHEN {flaw(0)} THEN -1 ELSE 1 END AS duration,
            CASE WHEN refund <> (vendor = 2 AND origin = {zones.BUSIEST} AND {during("negative_fares")})
                 THEN -1 ELSE 1 END AS sign,
            3 + 0.7 * floor(miles * 4.2 + seconds / 85) AS metered,
            CASE WHEN {flaw(1)} THEN 501 + floor(400 * tariff) WHEN rate = 2 THEN 70
                 WHEN flex THEN round(metered * (0.85 + 0.4 * tariff), 2) ELSE round(metered, 1) END AS fare,
            CASE WHEN flex OR rate = 2 THEN 0 WHEN clock NOT BETWEEN 6 AND 19 THEN 1
                 WHEN workday AND clock >= 16 THEN 2.5 ELSE 0 END::DOUBLE AS rush,
            CASE WHEN (far OR near) AND traffic > 0.8 THEN 6.94 ELSE 0 END::DOUBLE AS tolls,
            CASE WHEN {draw(13)} < 0.92 THEN 2.5 ELSE 0 END::DOUBLE AS congestion,
            CASE WHEN origin IN ({zones.FAR_AIRPORT}, {zones.NEAR_AIRPORT})
                 THEN 1.75 ELSE 0 END::DOUBLE AS airport,
            fare + rush + 1.5 + tolls + congestion + airport AS charged,
            CASE WHEN payment <= 1 AND sign > 0 AND NOT (vendor = 1 AND {during("lost_tips")})
                 THEN round(charged * tip_rate, 2) ELSE 0 END AS tip
        FROM driven
    )
    SELECT vendor::INTEGER AS VendorID,
        pickup AS tpep_pickup_datetime,
        pickup + to_seconds(duration) AS tpep_dropoff_datetime,
        CASE WHEN flex OR ({during("missing_passengers")} AND {draw(14)} < 0.7) THEN NULL
             WHEN {flaw(2)} THEN 7 + trip % 3 ELSE passengers END::BIGINT AS passenger_count,
        CASE WHEN {flaw(3)} THEN round(101 + 900 * tariff, 2) ELSE miles END::DOUBLE AS trip_distance,
        CASE WHEN NOT flex THEN rate END::BIGINT AS RatecodeID,
        CASE WHEN flex THEN NULL WHEN {draw(15)} < 0.004 THEN 'Y' ELSE 'N' END AS store_and_fwd_flag,
        origin AS PULocationID,
        destination AS DOLocationID,
        CASE WHEN refund THEN 4 ELSE payment END::BIGINT AS payment_type,
        sign * fare::DOUBLE AS fare_amount,
        sign * rush + 0 AS extra,  -- adding zero turns -0.0 into 0.0
        sign * 0.5::DOUBLE AS mta_tax,
        tip::DOUBLE AS tip_amount,
        sign * tolls + 0 AS tolls_amount,
        sign::DOUBLE AS improvement_surcharge,
        sign * round(charged + tip, 2) AS total_amount,
        CASE WHEN NOT flex THEN sign * congestion + 0 END AS congestion_surcharge,
        CASE WHEN NOT flex THEN sign * airport + 0 END AS Airport_fee
    FROM priced
    """

"""The faults that detection.py plants. Each is a query for a partition's damaged rows.

A query reads the table `part`, whose column `luck` is uniform from 0 to 1, or `part_before`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import combinations
from random import Random

from cityflow_dq.checks.shape import type_name
from cityflow_dq.sql import Connection, column_types, ident, literal, one_row

NUMBERS, TIMES = ("integer", "number"), ("timestamp", "date")


@dataclass(frozen=True)
class Fault:
    query: str
    columns: tuple[str, ...] = ()  # a finding must name one of these,
    measures: tuple[str, ...] = ()  # or, if whole rows are at fault, be of one of these measures


def changed(changes: dict[str, str], where: str = "true") -> Fault:
    """Replace some columns by SQL expressions, keeping their types."""
    replaced = ", ".join(
        f"cast_to_type({sql}, {ident(name)}) AS {ident(name)}" for name, sql in changes.items()
    )
    return Fault(f"SELECT * EXCLUDE (luck) REPLACE ({replaced}) FROM part WHERE {where}", tuple(changes))


class Planter:
    """Plants a fault in a column that it picks at random from those in which the fault changes something."""

    def __init__(self, con: Connection, gap: timedelta, random: Random) -> None:
        """`gap` is the time from the start of the partition before to the start of this one."""
        self.con, self.gap, self.random = con, gap, random
        types = {name: type_name(of) for name, of in column_types(con, "part").items() if name != "luck"}
        self.times = {name: kind for name, kind in types.items() if kind in TIMES}
        filled = one_row(
            con, f"SELECT {', '.join(f'2 * count({ident(x)}) >= count(*)' for x in types)} FROM part"
        )
        self.types = {
            name: types[name] for name, is_filled in list(zip(types, filled, strict=True))[1:] if is_filled
        }

    def _first_that_changes(self, options: list[dict[str, str]]) -> Fault | None:
        self.random.shuffle(options)
        for changes in options:
            fault = changed(changes)
            if self.con.execute(
                f"({fault.query}) EXCEPT ALL SELECT * EXCLUDE (luck) FROM part LIMIT 1"
            ).fetchall():
                return fault
        return None

    def in_a_column(self, sql: str, *kinds: str) -> Fault | None:
        """Change one column of one of these kinds, or of any. `{x}` in the SQL stands for it."""
        names = [name for name, kind in self.types.items() if kind in kinds or not kinds]
        return self._first_that_changes([{name: sql.format(x=ident(name))} for name in names])

    def default(self) -> Fault | None:
        defaults = {"integer": "0", "number": "0", "text": "'Other'"}
        return self._first_that_changes(
            [
                {name: f"if(luck < 0.2, {defaults[kind]}, {ident(name)})"}
                for name, kind in self.types.items()
                if kind in defaults
            ]
        )

    def swapped(self) -> Fault | None:
        pairs = [(a, b) for a, b in combinations(self.types, 2) if self.types[a] == self.types[b]]
        return self._first_that_changes([{a: ident(b), b: ident(a)} for a, b in pairs])

    def doubled(self) -> Fault:
        rows = "SELECT * EXCLUDE (luck) FROM part"
        return Fault(f"{rows} UNION ALL {rows} WHERE luck < 0.3", measures=("copies", "distinct"))

    def repeated(self) -> Fault:
        shift = f"to_seconds({self.gap.total_seconds():.0f})"
        times = ", ".join(f"cast_to_type({x} + {shift}, {x}) AS {x}" for x in map(ident, self.times))
        return Fault(f"SELECT * EXCLUDE (luck) REPLACE ({times}) FROM part_before", measures=("repeats",))

    def segment_missing(self) -> Fault | None:
        """Drop the rows of a recurring value that has 10% to 30% of them, or else of a fifth of such values."""
        options, entities = [], []
        for name in (name for name, kind in self.types.items() if kind in ("text", "integer", "boolean")):
            shares = self.con.execute(
                f"""SELECT {ident(name)}, count(*) / sum(count(*)) OVER () FROM part
                    GROUP BY 1 QUALIFY {ident(name)} IN (SELECT {ident(name)} FROM part_before) ORDER BY 1"""
            ).fetchall()
            is_text = self.types[name] == "text"
            if len(shares) <= (30 if is_text else 8):
                options += [(name, [value]) for value, share in shares if 0.1 <= share <= 0.3]
            if is_text and 10 <= len(shares) <= 300 and sum(share for _, share in shares) > 0.8:
                entities.append((name, [value for value, _ in self.random.sample(shares, len(shares) // 5)]))
        if not (options or entities):
            return None
        name, values = self.random.choice(options or entities)
        return changed({name: ident(name)}, f"coalesce({ident(name)} NOT IN {literal(values)}, true)")


_SHUFFLED = "first_value({x}) OVER (ORDER BY luck ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)"
FAULTS: dict[str, Callable[[Planter], Fault | None]] = {
    "times 100": lambda planter: planter.in_a_column("{x} * 100", *NUMBERS),
    "times 1.6": lambda planter: planter.in_a_column("{x} * 1.6", *NUMBERS),
    "a fifth null": lambda planter: planter.in_a_column("if(luck < 0.2, NULL, {x})"),
    "a fifth set to a default": Planter.default,
    "text cut short": lambda planter: planter.in_a_column("left({x}, (len({x}) + 1) // 2)", "text"),
    "letter case changed": lambda planter: planter.in_a_column(
        "if({x} = upper({x}), lower({x}), upper({x}))", "text"
    ),
    "two columns swapped": Planter.swapped,
    "a column shuffled": lambda planter: planter.in_a_column(_SHUFFLED),
    "30% of rows doubled": Planter.doubled,
    "the partition before repeated": Planter.repeated,
    "a segment missing": Planter.segment_missing,
}

PICKUP, DROPOFF = "lpep_pickup_datetime", "lpep_dropoff_datetime"
# The rows that a clock in UTC moves out of the day stand in for those that the day before would send.
_TO_UTC = f"{PICKUP}::DATE + (({PICKUP} AT TIME ZONE 'America/New_York') AT TIME ZONE 'UTC')::TIME - {PICKUP}"
TRIP_FAULTS = {
    "tips all null": changed({"tip_amount": "NULL"}),
    "a fifth of payment types null": changed({"payment_type": "if(luck < 0.2, NULL, payment_type)"}),
    "tips all zero": changed({"tip_amount": "0"}),
    "tolls in cents": changed({"tolls_amount": "round(tolls_amount * 100)"}),
    "distance in kilometres": changed({"trip_distance": "round(trip_distance * 1.609344, 2)"}),
    "payment type stuck": changed({"payment_type": "payment_type * 0 + 1"}),
    "`false` for `N`": changed({"store_and_fwd_flag": "replace(store_and_fwd_flag, 'N', 'false')"}),
    "zones swapped": changed({"PULocationID": "DOLocationID", "DOLocationID": "PULocationID"}),
    "the clock in UTC": changed({name: f"{name} + ({_TO_UTC})" for name in (PICKUP, DROPOFF)}),
    "last three hours missing": changed({PICKUP: PICKUP}, f"hour({PICKUP}) < 21"),
    "one vendor's tips zero": changed({"tip_amount": "if(VendorID = 1, 0, tip_amount)"}),
    "a tenth of drop-offs unknown": changed({"DOLocationID": "if(luck < 0.1, 264, DOLocationID)"}),
}

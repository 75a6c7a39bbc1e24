"""Invented zones in the real boroughs, and how often a trip starts or ends in each."""

import csv
from itertools import product
from pathlib import Path

FAR_AIRPORT, NEAR_AIRPORT = 132, 138

# Borough, number of ordinary zones, share of pickups, share of drop-offs.
_BOROUGHS = (
    ("Manhattan", 69, 0.896, 0.893),
    ("Queens", 67, 0.013, 0.034),
    ("Brooklyn", 61, 0.0085, 0.037),
    ("Bronx", 43, 0.0023, 0.006),
    ("Staten Island", 20, 0.0002, 0.0005),
)
# By id: borough, name, service zone, share of pickups, share of drop-offs.
_SPECIAL = {
    1: ("EWR", "Westmarsh Airport", "EWR", 0.0003, 0.0025),
    FAR_AIRPORT: ("Queens", "Gull Bay Airport", "Airports", 0.047, 0.009),
    NEAR_AIRPORT: ("Queens", "Tern Point Airport", "Airports", 0.029, 0.01),
    264: ("Unknown", "Not recorded", "N/A", 0.0032, 0.004),
    265: ("N/A", "Beyond the city", "N/A", 0.0005, 0.004),
}
_FIRST_WORDS = (
    "Alder Bramble Cinder Dunlin Ember Fennel Garnet Heron Indigo Juniper Kestrel Lantern Mallow "
    "Nutmeg Osprey Pewter Quill Russet Sorrel Thimble"
)
_SECOND_WORDS = "Wharf Commons Row Green Crossing Yards Rise Market Landing Fields Gate Quay Mews"
_FALL_PER_RANK = 0.945  # each zone of a borough has this share of the trips of the one before


def _zones() -> dict[int, tuple[str, str, str, float, float]]:
    free = [zone for zone in range(1, 266) if zone not in _SPECIAL]
    names = dict(zip(free, map(" ".join, product(_FIRST_WORDS.split(), _SECOND_WORDS.split())), strict=True))
    # A stride that shares no factor with the number of ids visits each once, and mixes the boroughs.
    scattered = iter(free[(n * 97 + 150) % len(free)] for n in range(len(free)))
    zones = dict(_SPECIAL)
    for borough, count, pickups, dropoffs in _BOROUGHS:
        weights = [_FALL_PER_RANK**rank for rank in range(count)]
        service = "Yellow Zone" if borough == "Manhattan" else "Boro Zone"
        for weight, zone in zip(weights, scattered, strict=False):
            share = weight / sum(weights)
            zones[zone] = (borough, names[zone], service, pickups * share, dropoffs * share)
    return dict(sorted(zones.items()))


_ZONES = _zones()
PICKUP_SHARES = {zone: row[3] for zone, row in _ZONES.items()}
DROPOFF_SHARES = {zone: row[4] for zone, row in _ZONES.items()}
BUSIEST = max(PICKUP_SHARES, key=PICKUP_SHARES.__getitem__)


def write_zones(path: Path) -> None:
    """Write the zone lookup as CSV, in the TLC's layout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["LocationID", "Borough", "Zone", "service_zone"])
        writer.writerows((zone, *row[:3]) for zone, row in _ZONES.items())

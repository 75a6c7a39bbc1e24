"""Read what an ODCS file says of a table's owners, its delay and its server."""

import math
import re
from pathlib import Path

from cityflow_dq.authoring.tables import Keys, table_address

SERVER_KEYS = "server type environment path location format host port database schema".split()  # noqa: SIM905
_PRODUCTION = re.compile(r"(?i)(?<!pre.)(?<!non.)(?<![a-z])(prod|production|prd|live)(?![a-z])")
_DAYS_IN = {"d": 1, "day": 1, "days": 1, "h": 1 / 24, "hr": 1 / 24, "hour": 1 / 24, "hours": 1 / 24}


def take_owners(document: Keys, is_only_table: bool) -> list[str]:
    """List the team's present members whom Dagster accepts as owners.

    With only one table, members of whom the file says nothing else are taken out of the document.
    """
    team = document.get("team") or []
    members = (team.get("members") or []) if isinstance(team, dict) else team  # a list before ODCS 3.1
    present = [each for each in members if not each.get("dateOut")]
    owners = [each for each in present if re.search("@|^team:", str(each.get("username")))]
    if is_only_table:
        members[:] = [each for each in members if each not in owners or len(each) > 1]
    return [each["username"] for each in owners]


def take_delay_days(document: Keys, table_names: list[str], is_only_table: bool) -> int | None:
    """Take the table's latency out of the document, in whole days."""
    for level in document.get("slaProperties") or []:
        subject = str(level.get("element") or document.get("slaDefaultElement") or "").partition(".")[0]
        is_ours = subject in table_names or (is_only_table and not subject)
        is_a_time = level.get("unit") in _DAYS_IN and isinstance(level.get("value"), int | float)
        if is_ours and is_a_time and level.get("property") in ("latency", "ly"):
            document["slaProperties"].remove(level)
            return math.ceil(round(float(level["value"]) * _DAYS_IN[level["unit"]], 6))
    return None


def production_server(servers: list[Keys]) -> Keys | None:
    """Choose the server that is marked as production, or the only one. Otherwise the user must choose."""
    marked = [
        each for each in servers if _PRODUCTION.search(str(each.get("environment") or each.get("server")))
    ]
    candidates = marked or servers
    return candidates[0] if len(candidates) == 1 else None


def place_on(server: Keys, name: str, folder: Path, is_only_table: bool) -> Path | str | None:
    """Find where a server keeps the table of this physical name, if we can read it there."""
    match server:
        case {"type": "duckdb", "database": str(file)}:
            return table_address(f"duckdb://{folder.absolute() / file}", server.get("schema"), name)
        case {"type": "postgres" | "postgresql", "host": host, "database": database}:
            address = f"postgresql://{host}:{server.get('port', 5432)}/{database}"
            return table_address(address, server.get("schema"), name)
        case {"type": "local", "path": str(place)} | {"type": "s3", "location": str(place)}:
            if is_only_table or "{" in place:
                place = re.sub(r"\{(object|table|model)\}", lambda _: name, place)
                return place if "://" in place else folder.absolute() / place
    return None

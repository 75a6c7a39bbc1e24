"""The key of everything in a home."""

from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.store.records import PROFILE, Build, Verdict

FORMAT_FILE = "format.json"
SETTINGS = "settings.json"
WAREHOUSE = "warehouse.duckdb"
HEALTH_REPORT = "health_report.html"
LOG = "log"
CHECKPOINT = "state/checkpoint.json"
CONTRACT_COPY = "state/contract.yaml"
LANDING = "landing"  # the rows that an upstream asset gave
LANDED_LOOKUPS = "landed_lookups"  # and those of lookups that are assets
EXPIRED_KEYS = "expired_keys"  # hashes of the keys that expired partitions had
LEDGERS = "state/snapshot.json"
FILES_CURSOR = "state/files.json"
VIEWS_CURSOR = "state/views/cursor.json"
STALE_MARKS = "state/stale.json"
RECEIPTS = "state/destination.json"
LANDED = "state/landed.json"
ALERTS = "state/alerts"
SETTLED = f"{ALERTS}/settled.json"
PUBLISHED_FOLDERS = ("data", "profiles", "reports")
CONTRACTS = "builds/contracts"
BUNDLES = "state/reports"
REPORT = "report.json"  # a build's evidence, among its files


def log_entry(number: int) -> str:
    return f"{LOG}/{number:08}.json"


def _day_folder(partition: Partition) -> str:
    return f"day={partition[:10]}/" if partition else ""


def builds_folder(partition: Partition) -> str:
    hour = partition[11:].replace(":00", "")  # `13` for `2025-03-01-13:00`, and nothing for a day
    return f"builds/{_day_folder(partition)}{hour}".rstrip("/")


def build_file(build: Verdict, name: str) -> str:
    """Give the key of a build's table, profile or report."""
    revision = f"{build.revision}-" if isinstance(build, Build) and build.revision and name != REPORT else ""
    file = name if "." in name else f"{name}.parquet"
    return f"{builds_folder(build.partition)}/{build.build_id}/{revision}{file}"


def published_file(name: str, partition: Partition = WHOLE_TABLE) -> str:
    """Give the key under which other tools find a partition's table, profile or report, or a lookup."""
    folder, hour = _day_folder(partition), partition[10:].replace(":00", "")
    if name == REPORT:
        return f"reports/{folder}validation_report{hour}.json"
    if name == PROFILE:
        return f"profiles/{folder}profile{hour}.json"
    return f"data/{name}/{folder}data{hour}.parquet"


def table_folder(table: str) -> str:
    return f"data/{table}"


def strays_file(table: str, part: str) -> str:
    return f"data/{table}/{fingerprint(part)}.parquet"


def expired_keys_file(check: str, partition: Partition) -> str:
    return f"{EXPIRED_KEYS}/{check}/{partition.replace(':', '')}.parquet"


def contract_file(name: str) -> str:
    return f"{CONTRACTS}/{name}.json"


def review_file(number: int, token: str) -> str:
    return f"decisions/{number:06}-{token}.json"


def view_rows(view: str) -> str:
    return f"state/views/{view}.json"


def bundle(partition: Partition) -> str:
    """Give the key of the file that gathers the reports of two years, or of a month of hours."""
    period = partition[:7] if partition[10:] else int(partition[:4]) // 2 * 2 if partition else "table"
    return f"{BUNDLES}/{period}.jsonl.gz"

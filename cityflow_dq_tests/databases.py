"""Empty an idle in-memory database and use it again, since starting one takes longer than most tests.

Tests on real files, and the processes that tests start, get a new one each time.
"""

from collections import defaultdict
from contextlib import suppress
from threading import Lock

import duckdb
from duckdb import connect as connect_to_new

from cityflow_dq.sql import literal, scalar

_EMPTY = """ATTACH ':memory:' AS spare; USE spare; DETACH memory;
    ATTACH ':memory:' AS memory; USE memory; DETACH spare"""
_by_settings, _lock = defaultdict(list), Lock()


def connect(database=":memory:", read_only=False, config=None):
    settings = dict(config or {})
    if database != ":memory:" or not {"threads", "temp_directory"} <= settings.keys():
        return connect_to_new(database, read_only, settings)
    spill = settings.pop("temp_directory")
    with _lock:
        kept = _by_settings[str(settings)]
        for keeper in kept[::-1]:
            if scalar(keeper, "FROM duckdb_connection_count()") == 1:
                kept.remove(keeper)
                if scalar(keeper, "SELECT count(*) FROM duckdb_databases() WHERE NOT internal") > 1:
                    continue  # a file was left attached
                with suppress(duckdb.Error):  # it has spilled, or been locked down
                    keeper.execute(f"SET temp_directory = {literal(spill)}; {_EMPTY}")
                    break
        else:
            keeper = connect_to_new(config=config)
        kept.append(keeper)
        return keeper.cursor()

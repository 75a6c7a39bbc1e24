"""Talking to DuckDB: connections, quoting, and reading and writing Parquet."""

import glob
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import duckdb

if TYPE_CHECKING:
    import pandas as pd

Connection = duckdb.DuckDBPyConnection

# Every conformed row carries these after its own columns.
SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"
POSITION = f"{SOURCE_FILE}, {SOURCE_ROW}"
POSITION_TEXT = f"({SOURCE_ROW} || ':' || {SOURCE_FILE})"
UNREADABLE = "unreadable_values"  # null, or a JSON object of column name to original text
BROKEN_LINE = "(line)"  # the key in that object when a whole line is broken
TOTALS_ROW, FOOTNOTE = "(totals row)", "(footnote)"  # keys beside that one, which say why a line is not data
FAILED_CHECKS = "failed_checks"
BOOKKEEPING = (SOURCE_FILE, SOURCE_ROW, UNREADABLE, FAILED_CHECKS)
INTERNAL_PREFIX = "_dq_"  # of the engine's working columns and tables

# Each of the last three makes writing quicker, and the files no larger to speak of.
PARQUET_OPTIONS = (
    "FORMAT parquet, COMPRESSION zstd, "
    "COMPRESSION_LEVEL 1, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 4096"
)
_PLAIN_BYTES = frozenset(range(32, 127)) - frozenset(b"\\'\"")
_UNION_WIDTH = 20  # more queries are joined in groups, since DuckDB limits the depth of a query
# The errors that a contract's SQL or the rows can cause, unlike a full disk or too little memory.
BAD_SQL = (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException)
BAD_VALUES = (duckdb.DataError, duckdb.InvalidInputException, duckdb.NotImplementedException)


def connection_config(timezone: str = "UTC") -> dict[str, Any]:
    """Give DuckDB's settings: no downloads, bounded memory, and a clock that does not depend on the machine."""
    config = {
        "TimeZone": timezone,
        "Calendar": "gregorian",
        "autoinstall_known_extensions": False,
        "memory_limit": os.environ.get("CITYFLOW_MEMORY_LIMIT") or "768MB",
        "enable_external_file_cache": False,
    }
    return config | ({"threads": threads} if (threads := os.environ.get("CITYFLOW_THREADS")) else {})


def connect(spill: Path | None = None, *, timezone: str = "UTC", spare_thread: bool = True) -> Connection:
    """Open an in-memory connection that spills only to `spill`."""
    con = duckdb.connect(config={**connection_config(timezone), "temp_directory": str(spill or "")})
    con.execute("SET enable_progress_bar = false")
    if spare_thread and not os.environ.get("CITYFLOW_THREADS"):
        # A file is scanned by row groups, and with a few large ones the last would leave cores idle.
        con.execute("SET threads = current_setting('threads') + 1")
    return con


@contextmanager
def scratch_connection() -> Iterator[tuple[Connection, Path]]:
    """Open a connection and a temporary folder, for work that stores nothing."""
    with TemporaryDirectory(prefix="cityflow-") as folder, connect(Path(folder, "spill")) as con:
        yield con, Path(folder)


def ident(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def idents(names: Iterable[str]) -> str:
    return ", ".join(map(ident, names))


def literal(value: object) -> str:
    """Write a Python value as SQL."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case float() if not math.isfinite(value):
            return f"'{value}'::DOUBLE"
        case int() | float():
            return f"({value!r})"
        case Decimal():
            return f"({value:f})"
        case datetime():
            return f"TIMESTAMP '{value.isoformat(sep=' ')}'"
        case date():
            return f"DATE '{value}'"
        case list() | tuple():
            return "[" + ", ".join(map(literal, value)) + "]"
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def is_among(expression: str, texts: Iterable[str]) -> str:
    """Give SQL that is true where an expression is one of some texts. It is quick to plan however many they are."""
    return f"{expression} IN (SELECT unnest({literal(json.dumps(list(texts)))}::JSON::VARCHAR[]))"


def path_literal(path: Path) -> str:
    """Quote a path for DuckDB's readers, which would otherwise expand its brackets and wildcards."""
    return literal(glob.escape(str(path)))


def glob_literal(folder: Path, pattern: str) -> str:
    return literal(f"{glob.escape(folder.as_posix())}/{pattern}")


def no_rows(types: Mapping[str, str]) -> str:
    """Give a query with these columns and nothing in it."""
    return f"SELECT {', '.join(f'NULL::{of} AS {ident(name)}' for name, of in types.items())} WHERE false"


def read_parquet(*paths: Path) -> str:
    """Give a table expression over files, matched by column name."""
    files = ", ".join(map(path_literal, paths))
    return f"read_parquet([{files}], hive_partitioning = false, union_by_name = {len(paths) > 1})"


def copy_to_parquet(con: Connection, query: str, path: Path) -> int:
    """Write a query's rows, and give their number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return int(scalar(con, f"COPY ({query}) TO {literal(path)} ({PARQUET_OPTIONS}, USE_TMP_FILE false)"))


def write_parquet(con: Connection, query: str, path: Path) -> Path:
    copy_to_parquet(con, query, path)
    return path


def union_by_name(queries: Iterable[str]) -> str:
    parts = list(queries)
    while len(parts) > _UNION_WIDTH:
        parts = [union_by_name(parts[at : at + _UNION_WIDTH]) for at in range(0, len(parts), _UNION_WIDTH)]
    return " UNION ALL BY NAME ".join(f"({query})" for query in parts)


def one_row(con: Connection, query: str) -> tuple[Any, ...]:
    return con.execute(query).fetchall()[0]


def scalar(con: Connection, query: str) -> Any:
    return one_row(con, query)[0]


def records(con: Connection, query: str) -> list[dict[str, Any]]:
    """Fetch a query's rows as objects that JSON can hold."""
    rows = con.execute(query).fetchall()
    names = [column[0] for column in con.description]
    return [dict(zip(names, map(plain, row), strict=True)) for row in rows]


def data_frame(con: Connection, query: str, decimals: Collection[str] = ()) -> "pd.DataFrame":
    """Fetch a query's rows for pandas. The columns in `decimals` hold `Decimal`s, where DuckDB would give floats."""
    import pandas as pd

    as_text = ", ".join(f"{ident(name)}::VARCHAR AS {ident(name)}" for name in decimals)
    frame: pd.DataFrame = con.sql(f"SELECT * REPLACE ({as_text}) FROM ({query})" if decimals else query).df()
    for name in decimals:
        exact = [Decimal(text) if isinstance(text, str) else None for text in frame[name]]
        frame[name] = pd.Series(exact, dtype=object)
    return frame


def plain(value: Any) -> Any:
    """Convert a DuckDB value to one that JSON can hold. A decimal that a float would change becomes text."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case Decimal():
            return float(value) if Decimal(repr(float(value))) == value else f"{value:f}"
        case date():
            return value.isoformat()
        case bytes():  # as DuckDB writes it, and reads it back
            return "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\x{byte:02X}" for byte in value)
        case list() | tuple():
            return [plain(item) for item in value]
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
    return str(value)


def column_types(con: Connection, relation: str) -> dict[str, str]:
    found = con.sql(f"FROM {relation}")
    return dict(zip(found.columns, map(str, found.types), strict=True))


_TOKEN = re.compile(r"""'(?:[^']|'')*'|--[^\n]*|"((?:[^"]|"")*)"|([^\W\d]\w*)""")


def names_in(expression: str, names: Iterable[str]) -> list[str]:
    """List those of `names` that a piece of SQL mentions, outside its strings and comments."""
    words = {(quoted.replace('""', '"') or bare).lower() for quoted, bare in _TOKEN.findall(expression)}
    return [name for name in names if name.lower() in words]


def first_line(error: Exception) -> str:
    """Give DuckDB's message without the query that it quotes."""
    return " ".join(str(error).split("\nLINE ")[0].split())

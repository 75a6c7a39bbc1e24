"""Convert many text files of a few rows in one query. For such a file, planning the query takes all the time."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cityflow_dq.sql import INTERNAL_PREFIX, SOURCE_FILE, literal

FILE_NUMBER = f"{INTERNAL_PREFIX}file"  # the place of a row's file among those that are read together
_RECORDS = f"{INTERNAL_PREFIX}records"


@dataclass(frozen=True)
class TinyFile:
    name: str
    records: Sequence[Sequence[str | None]]
    conversion: str  # a query that conforms `records_table`, and keeps its column FILE_NUMBER


def records_table(types: Mapping[str, str]) -> str:
    """Give the table from which a conversion reads. `types` names a record's values, in their order."""
    numbered = enumerate({FILE_NUMBER: "INT", **types}.items(), 1)
    columns = ", ".join(f"record[{place}]::{of} AS {name}" for place, (name, of) in numbered)
    return f"(SELECT {columns} FROM {_RECORDS})"


def converted_together(files: Sequence[TinyFile]) -> str:
    """Give one query for the rows of files that have the same conversion, with the column FILE_NUMBER.

    The records are part of the query, since DuckDB takes milliseconds to plan the reading of each file.
    """
    records = json.dumps([[number, *record] for number, file in enumerate(files) for record in file.records])
    name = f"{literal([file.name for file in files])}[{FILE_NUMBER} + 1]"
    return f"""WITH {_RECORDS} AS (SELECT unnest(from_json({literal(records)}, '[["VARCHAR"]]')) AS record)
        SELECT * REPLACE ({name} AS {SOURCE_FILE}) FROM ({files[0].conversion})"""

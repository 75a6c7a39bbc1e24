"""Convert many text files of a few rows in one query. For such a file, planning the query takes all the time."""

from collections.abc import Sequence
from dataclasses import dataclass

from cityflow_dq.sql import INTERNAL_PREFIX, SOURCE_FILE, literal

FILE_NUMBER = f"{INTERNAL_PREFIX}file"  # the place of a row's file among those that are read together
RECORDS = f"{INTERNAL_PREFIX}records"


@dataclass(frozen=True)
class TinyFile:
    name: str
    records: str  # a table of its values as text
    conversion: str  # a query that conforms the table RECORDS, and keeps its column FILE_NUMBER


def converted_together(files: Sequence[TinyFile]) -> str:
    """Give one query for the rows of files that have the same conversion, with the column FILE_NUMBER."""
    records = (f"SELECT *, {n} AS {FILE_NUMBER} FROM {file.records}" for n, file in enumerate(files))
    name = f"{literal([file.name for file in files])}[{FILE_NUMBER} + 1]"
    return f"""WITH {RECORDS} AS ({" UNION ALL ".join(records)})
        SELECT * REPLACE ({name} AS {SOURCE_FILE}) FROM ({files[0].conversion})"""

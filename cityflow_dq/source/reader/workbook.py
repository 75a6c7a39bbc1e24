"""A sheet of an .xlsx workbook as a table."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.grid import find_header, grid_table
from cityflow_dq.source.reader.records import Record
from cityflow_dq.source.reader.table import POINT, Refusal, Table, shown
from cityflow_dq.source.rows import SchemaFindings

MAX_SHEET_CELLS = 50_000_000
_ERROR = rb'(<(?:\w+:)?c [^>]*?\bt=")e"'
_UNCALCULATED = rb'(<c r="\w+")(?: s="\d+"| t="n")*><f[^>/]*>([^<]*)</f>(?:<v ?/>|<v></v>)?</c>'


def open_workbook(path: Path, layout: Layout, copy: Path, findings: SchemaFindings) -> Table:
    """Read the declared sheet, or else the visible one whose header fits best."""
    try:
        book = CalamineWorkbook.from_filelike(_with_errors_as_text(path))
        sheets = {name: partial(_records, book.get_sheet_by_name(name)) for name in _candidates(book, layout)}
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise Refusal(f"The workbook is damaged ({error}). Save it again.") from None
    found = [find_header(name, sheet, layout)[1] for name, sheet in sheets.items()]
    header = max(found, key=lambda header: (header.matches, header.width > 1, bool(header.names)))
    others = [other for other in found if other.names and other is not header]
    if others:
        is_doubtful = any(other.matches == header.matches for other in others)
        (findings.warnings if is_doubtful else findings.notes).append(
            f"Sheet {shown(header.grid)} was read, and not {', '.join(shown(other.grid) for other in others)}. "
            "Set `reading.sheet` to choose."
        )
    return grid_table(sheets[header.grid], header, layout, copy, findings)


def _candidates(book: CalamineWorkbook, layout: Layout) -> list[str]:
    wanted, names = layout.reading.sheet, book.sheet_names
    if wanted is None:
        shown_sheet = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        visible = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown_sheet]
        return visible or names
    named = [name for name in names if name.casefold() == str(wanted).casefold()]
    if not (chosen := named or [name for number, name in enumerate(names, 1) if number == wanted]):
        raise Refusal(f"There is no sheet {wanted!r}, only {', '.join(names)}. Correct `reading.sheet`.")
    return chosen


def _with_errors_as_text(path: Path) -> io.BytesIO:
    """Copy the workbook with #DIV/0! or a formula without a result as text, since calamine gives those as empty."""
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(copy := io.BytesIO(), "w") as changed:
        for name in dict.fromkeys(original.namelist()):
            content = original.read(name)
            if name.startswith("xl/worksheets/"):
                _refuse_too_large(content)
                content = re.sub(_ERROR, rb'\1str"', content)
                content = re.sub(_UNCALCULATED, rb'\1 t="str"><v>=\2</v></c>', content)
            changed.writestr(name, content)
    copy.seek(0)
    return copy


def _refuse_too_large(sheet: bytes) -> None:
    """calamine holds the whole rectangle in memory, even if only its far corner is filled."""
    cells = re.findall(rb'c r="([A-Z]{1,3})(\d+)"[^>/]*>', sheet) or [(b"A", b"1")]
    letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
    columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
    if columns * max(int(row) for _, row in cells) > MAX_SHEET_CELLS:
        raise Refusal("A sheet is too large. Delete cells that lie far from the table, or save it as CSV.")


def _records(sheet: CalamineSheet) -> Iterator[Record]:
    for row in sheet.iter_rows() if sheet.height else ():
        if "".join(cells := list(map(_text, row))).strip():
            yield cells, ",".join(cells), True


def _text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", POINT)
    return str(value).lower() if isinstance(value, bool) else str(value)

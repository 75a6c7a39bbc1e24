"""Read a sheet of an .xlsx workbook as a table."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cityflow_dq.contract.columns import Layout
from cityflow_dq.source.reader.grid import Header, MergedCells, find_header, grid_table
from cityflow_dq.source.reader.header import name_key, spellings
from cityflow_dq.source.reader.records import BLANK, Record
from cityflow_dq.source.reader.table import CELL_ERROR, POINT, Refusal, Table, shown
from cityflow_dq.source.rows import SchemaFindings

MAX_SHEET_CELLS = 50_000_000
_EXCEL_DIGITS = 15  # the digits that Excel shows; the rest are the noise of binary arithmetic
# A cell with an error, and a cell with a formula, in a sheet's XML.
_ERROR = re.compile(rb'(<(?:\w+:)?c [^>]*?\bt=")e("[^>/]*>.*?<(?:\w+:)?v>)', re.DOTALL)
_FORMULA = re.compile(
    rb"<(?P<prefix>(?:\w+:)?)c (?P<attributes>[^>/]*)>\s*<(?P=prefix)f\b[^>]*?(?:/>|>(?P<formula>[^<]*)</[\w:]+>)"
    rb"\s*(?:<(?P=prefix)v>(?P<result>[^<]*)</[\w:]+>|<(?P=prefix)v ?/>)?\s*</(?P=prefix)c>"
)


@dataclass(frozen=True)
class _Sheet:
    cells: CalamineSheet
    merged: MergedCells  # by the indexes of records and of their cells

    @classmethod
    def of(cls, cells: CalamineSheet) -> "_Sheet":
        margin = cells.start[1] if cells.start else 0  # calamine leaves out the empty columns at the left
        merged = [
            (top, left - margin, bottom, right - margin)
            for (top, left), (bottom, right) in cells.merged_cell_ranges or ()
            if left >= margin
        ]
        return cls(cells, merged)

    def filled_cells(self, first_row: int) -> int:
        return sum(bool(cell) for row, _, _ in islice(self.records(), first_row, None) for cell in row)

    def records(self) -> Iterator[Record]:
        """Yield each row. A cell that is merged over several rows gives its value to each."""
        starts = {(top, left): bottom for top, left, bottom, _ in self.merged if bottom > top}
        first_rows = {top for top, _ in starts}
        carried: dict[int, tuple[int, str]] = {}  # by column: the last row, and the value
        for index, row in enumerate(self.cells.iter_rows() if self.cells.height else ()):
            if not "".join(cells := list(map(_text, row))).strip():
                yield BLANK
                continue
            for column, (bottom, value) in carried.items():
                cells[column] = value if index <= bottom else cells[column]
            for column in range(len(cells)) if index in first_rows else ():
                if bottom := starts.get((index, column), 0):
                    carried[column] = bottom, cells[column]
            yield cells, ",".join(cells), True


def open_workbook(path: Path, layout: Layout, copy: Path, findings: SchemaFindings) -> Table:
    """Read the declared sheet, or else the visible one that holds the data."""
    try:
        with zipfile.ZipFile(path) as archive:
            book = CalamineWorkbook.from_filelike(_with_errors_as_text(archive))
            sheets = {name: _Sheet.of(book.get_sheet_by_name(name)) for name in _candidates(book, layout)}
            header = _choose(sheets, layout, findings)
            totals = _totals_rows(archive, header.found_in)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise Refusal(f"The workbook is damaged ({error}). Save it again.") from None
    return grid_table(sheets[header.found_in].records, header, layout, copy, findings, totals=totals)


def _candidates(book: CalamineWorkbook, layout: Layout) -> list[str]:
    """List the sheet that the layout names, or else the visible ones."""
    wanted, names = layout.reading.sheet, book.sheet_names
    if wanted is None:
        shown_sheet = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        visible = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown_sheet]
        return visible or names
    named = [name for name in names if name.casefold() == str(wanted).casefold()]
    if not (chosen := named or [name for number, name in enumerate(names, 1) if str(number) == str(wanted)]):
        raise Refusal(f"There is no sheet {wanted!r}, only {', '.join(names)}. Correct `reading.sheet`.")
    return chosen


def _choose(sheets: dict[str, _Sheet], layout: Layout, findings: SchemaFindings) -> Header:
    """Find the header of the sheet that names most of the layout's columns, or else has the most data."""
    headers = {name: find_header(name, sheet.records, layout, sheet.merged) for name, sheet in sheets.items()}
    if len(headers) == 1:
        return next(iter(headers.values()))
    cells = {name: sheets[name].filled_cells(header.start) for name, header in headers.items()}
    best = max(
        headers.values(),
        key=lambda each: (each.matches, each.width > 1, cells[each.found_in], bool(each.names)),
    )
    others = [name for name, header in headers.items() if header.names and header is not best]
    wanted, required = spellings(layout), {name for name, each in layout.columns.items() if each.required}

    def fits(header: Header) -> bool:
        has_required = required and required <= {wanted.get(name_key(name)) for name in header.names}
        names_enough = has_required or header.matches == best.matches
        return bool(header.matches and cells[header.found_in] and names_enough)

    if rivals := [name for name in others if fits(headers[name])]:
        names = ", ".join(map(shown, [best.found_in, *rivals]))
        raise Refusal(f"More than one sheet fits the contract: {names}. Set `reading.sheet` to choose.")
    if others:
        message = f"Sheet {shown(best.found_in)} was read, and not {', '.join(map(shown, others))}."
        findings.note(message, key="sheet", guess=best.found_in)
    return best


def _with_errors_as_text(archive: zipfile.ZipFile) -> io.BytesIO:
    """Copy the workbook, turning its errors and uncalculated formulas into marked text. calamine would lose them."""
    # A library that cannot calculate stores 0 as each formula's result, and asks Excel to calculate on opening.
    is_uncalculated = re.search(rb'fullCalcOnLoad="(?:1|true)"', archive.read("xl/workbook.xml"))

    def formula_as_text(cell: re.Match[bytes]) -> bytes:
        is_empty_text = b't="str"' in cell["attributes"] and not is_uncalculated
        if (cell["result"] or is_empty_text) and not (is_uncalculated and cell["result"] == b"0"):
            return cell[0]
        prefix, attributes = cell["prefix"], re.sub(rb'\bt="\w+"', b"", cell["attributes"])
        text = CELL_ERROR.encode() + b"=" + (cell["formula"] or b"")
        return b'<%bc %b t="str"><%bv>%b</%bv></%bc>' % (prefix, attributes, prefix, text, prefix, prefix)

    with zipfile.ZipFile(copy := io.BytesIO(), "w") as changed:
        for name in dict.fromkeys(archive.namelist()):
            content = archive.read(name)
            if name.startswith("xl/worksheets/"):
                _refuse_too_large(content)
                content = _FORMULA.sub(formula_as_text, content)
                content = _ERROR.sub(rb"\1str\2" + CELL_ERROR.encode(), content)
            changed.writestr(name, content)
    copy.seek(0)
    return copy


def _refuse_too_large(sheet: bytes) -> None:
    """Refuse a huge sheet: calamine holds its whole rectangle, even if only the far corner is filled."""
    cells = re.findall(rb'c r="([A-Z]{1,3})(\d+)"[^>/]*>', sheet) or [(b"A", b"1")]
    letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
    columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
    if columns * max(int(row) for _, row in cells) > MAX_SHEET_CELLS:
        raise Refusal("A sheet is too large. Delete cells that lie far from the table, or save it as CSV.")


def _totals_rows(archive: zipfile.ZipFile, sheet: str) -> set[int]:
    """Give the indexes of the totals rows of the sheet's Excel tables, by following the workbook's links."""

    def elements(part: str, tag: str) -> list[dict[str, str]]:
        root = ElementTree.fromstring(archive.read(part) if part in archive.namelist() else b"<none/>")
        return [each.attrib for each in root.iter() if each.tag.rpartition("}")[2] == tag]

    def links(part: str) -> dict[str, str]:
        found = elements(part, "Relationship")
        return {each.get("Id", ""): PurePosixPath(each.get("Target", "")).name for each in found}

    entries = [each for each in elements("xl/workbook.xml", "sheet") if each.get("name") == sheet]
    link = next((value for each in entries for key, value in each.items() if key.endswith("}id")), "")
    parts = links(f"xl/worksheets/_rels/{links('xl/_rels/workbook.xml.rels').get(link)}.rels").values()
    tables = [table for part in parts for table in elements(f"xl/tables/{part}", "table")]
    ends = [re.search(r"\d+$", each.get("ref", "")) for each in tables if each.get("totalsRowCount") == "1"]
    return {int(end[0]) - 1 for end in ends if end}


def _text(value: object) -> str:
    if isinstance(value, float):  # a whole number may be an id of 16 digits, which must not be rounded
        number = value if value.is_integer() else float(f"{value:.{_EXCEL_DIGITS}g}")
        return repr(number).removesuffix(".0").replace(".", POINT)
    return str(value).lower() if isinstance(value, bool) else str(value)

"""Telling what a file is from its first bytes."""

import re

from cityflow_dq.source.reader.table import Refusal

PARQUET = b"PAR1"
GZIP = b"\x1f\x8b"
EMPTY = "The file is empty. Export or download it again."

_WORKBOOK = "a spreadsheet workbook. Save the sheet as CSV"
_BINARY = {
    rb"PK\x03\x04.*(?:xl/|\[Content_Types\]|opendocument\.spreadsheet)": _WORKBOOK,
    rb"\xd0\xcf\x11\xe0": _WORKBOOK,
    rb"PK\x03\x04": "a ZIP archive. Unpack it first",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, but not with gzip. Unpack it first",
    rb"PAR1\x15|\x1f\x8b|.{257}ustar[\x00 ]": "gzip around something other than CSV. Unpack it first",
    rb"PARE\x15|PARE.{0,3}\x00": "encrypted Parquet. Decrypt it first",
    rb"ARROW1\x00": "an Arrow or Feather file. Save it as Parquet",
    rb"%PDF-": "a PDF document. Export the table as CSV",
}
_TEXT = {
    r"(?:<\?xml[^>]*>\s*)?<(?:!doctype html|!--|(?:html|head|body|title|table|h1)\b)": (
        "an HTML page, not data; a download may have failed. Fetch the file again"
    ),
    r"<\?xml|<Error>": "XML, not a table; a download may have failed. Fetch it again, as CSV or Parquet",
    r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:': "JSON. Convert it to CSV or Parquet",
    r"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


def refuse_binary(head: bytes) -> None:
    for pattern, what in _BINARY.items():
        if re.match(pattern, head, re.DOTALL):
            raise Refusal(f"The file is {what}.")


def refuse_markup(head: str) -> None:
    for pattern, what in _TEXT.items():
        if re.match(pattern, head.lstrip(), re.IGNORECASE):
            raise Refusal(f"The file is {what}.")

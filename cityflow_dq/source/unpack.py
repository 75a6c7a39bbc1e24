"""Tell what a file is from its first bytes, and unpack gzip and ZIP within a limit."""

import codecs
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Literal

from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.source import names
from cityflow_dq.source.reader.table import Refusal, scratch_file
from cityflow_dq.source.rows import Part

Format = Literal["parquet", "workbook", "zip", "gzip", "text"]

ALWAYS_ALLOWED_BYTES = 64 * 2**20  # unpacked, whatever `reading.max_expansion` is
_MAX_DEPTH = 4  # of archives within archives
_ABOUT_THE_DATA = re.compile(r"(?:^|/)(?:readme|licen[cs]e|metadata|manifest|datapackage|schema)\.", re.I)
_OTHER_FORMATS = {
    rb"PK\x03\x04.*opendocument\.spreadsheet": "an OpenDocument workbook. Save it as .xlsx or CSV",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password. Save it as .xlsx without one, or as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, but not with gzip or ZIP. Unpack it first",
    rb".{257}ustar[\x00 ]": "a tar archive. Unpack it first",
    rb"PARE\x15|PARE.{0,3}\x00": "encrypted Parquet. Decrypt it first",
    rb"ARROW1\x00": "an Arrow or Feather file. Save it as Parquet",
    rb"Obj\x01": "an Avro file. Save it as Parquet",
    rb"SQLite format 3\x00": "an SQLite database. Export the table as CSV or Parquet",
    rb".{8}DUCK": "a DuckDB database. Give its table as the source, as in duckdb://PATH?table=NAME",
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"(?i)\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|!--|(?:html|head|body|title|table|script|meta|div|h1)\b)": (
        "an HTML page, not data; a download may have failed. Fetch the file again"
    ),
    rb"(?i)\s*(?:<\?xml|<Error>)": "XML, not a table; a download may have failed. Fetch it again, as CSV or Parquet",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


def format_of(file: Part) -> Format:
    """Tell the format by the content, and refuse one that is known but not read."""
    if not file.path.is_file():
        raise SourceError(f"There is no file at {file.path}. Check the path.")
    try:
        with file.path.open("rb") as stream:
            head = stream.read(4096).removeprefix(codecs.BOM_UTF8)
            stream.seek(max(stream.seek(0, os.SEEK_END) - 4, 8))
            tail = stream.read()
    except OSError as error:
        raise Refusal(f"The file cannot be read: {error.strerror}.") from None
    if head.startswith(b"PAR1") and (is_named_parquet(file) or head[4:5] < b" "):
        if tail != b"PAR1":
            raise Refusal("The file is truncated: its Parquet footer is missing. Copy or download it again.")
        return "parquet"
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            raise Refusal(f"The file is {what}.")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with _explaining_errors("ZIP archive"), zipfile.ZipFile(file.path) as archive:
            return "workbook" if "xl/workbook.xml" in archive.namelist() else "zip"
    return "gzip" if head.startswith(b"\x1f\x8b") else "text"


def is_named_parquet(file: Part) -> bool:
    return file.name.lower().endswith((".parquet", ".pq"))


class Unpacker:
    """Unpacks one delivered file. Archives within archives count towards the same limit."""

    def __init__(self, file: Part, layout: Layout, scratch: Path) -> None:
        self.file, self.layout, self.scratch = file, layout, scratch
        self.max_expansion = layout.reading.max_expansion
        self.unpacked_bytes = 0
        self.skipped: list[str] = []  # the members that are not data

    def files(self) -> Generator[Part, None, None]:
        """Yield the file itself, or each data file inside it. Each is deleted when the next is asked for."""
        return self._files(self.file, 0)

    def _files(self, file: Part, depth: int) -> Generator[Part, None, None]:
        if depth > _MAX_DEPTH:
            raise Refusal(f"The file has archives more than {_MAX_DEPTH} deep. Unpack it first.")
        match format_of(file):
            case "gzip":
                with _explaining_errors("gzip stream"), gzip.open(file.path) as stream:
                    yield from self._extract(stream, file, depth)
            case "zip":
                with _explaining_errors("ZIP archive"), zipfile.ZipFile(file.path) as archive:
                    for member in self._data_members(archive):
                        try:
                            with archive.open(member) as content:
                                yield from self._extract(content, self._part(file, member.filename), depth)
                        except Refusal as refusal:
                            raise Refusal(f"In {member.filename}: {refusal}") from None
            case "workbook":
                with zipfile.ZipFile(file.path) as archive:  # zipfile never gives more than these sizes
                    self._count(sum(member.file_size for member in archive.infolist()))
                yield file
            case _:
                yield file

    def _part(self, archive: Part, member: str) -> Part:
        """Give a member the period in its own name, or else its archive's."""
        name = f"{archive.name}/{member}"
        own = names.source_file(
            archive.path, name, is_snapshot=self.layout.is_snapshot, grain=self.layout.grain
        )
        return own if own.month else replace(archive, name=name)

    def _extract(
        self, stream: IO[bytes] | BufferedIOBase, file: Part, depth: int
    ) -> Generator[Part, None, None]:
        path = scratch_file(self.scratch, ".unpacked")
        try:
            with path.open("wb") as out:
                while block := stream.read(2**20):
                    self._count(len(block))
                    out.write(block)
            yield from self._files(replace(file, path=path), depth + 1)
        finally:
            path.unlink(missing_ok=True)

    def _count(self, size: int) -> None:
        self.unpacked_bytes += size
        allowed = max(ALWAYS_ALLOWED_BYTES, self.file.path.stat().st_size * self.max_expansion)
        if self.unpacked_bytes > allowed:
            raise Refusal(
                f"The file unpacks to more than {allowed // 2**20:,} MB, over the limit of "
                f"{self.max_expansion:,} times its size. If that is expected, raise `reading.max_expansion`."
            )

    def _data_members(self, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
        """List the members whose names look like data, in order. If none does, all are tried."""
        members = [
            member
            for member in sorted(archive.infolist(), key=lambda member: member.filename)
            if not member.is_dir()
            and not any(step != "." and names.is_litter(step) for step in member.filename.split("/"))
        ]
        candidates = [member for member in members if not _ABOUT_THE_DATA.search(member.filename)] or members
        data = [member for member in candidates if names.is_data(member.filename)] or candidates
        if not data:
            raise Refusal("The ZIP archive is empty. Export or download it again.")
        if any(member.flag_bits & 1 for member in data):  # the bit that marks encryption
            raise Refusal("The ZIP archive has a password. Unpack it first.")
        if copies := names.conflicts(names.source_file(Path(), member.filename) for member in data):
            raise Refusal(f"In the ZIP archive, {min(copies.values())}")
        self.skipped += [member.filename for member in members if member not in data]
        return data


@contextmanager
def _explaining_errors(what: str) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise Refusal(f"The file is truncated: its {what} ends early. Copy it again.") from None
    except NotImplementedError as error:
        raise Refusal(f"The {what} cannot be unpacked here ({error}). Unpack it first.") from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        if "not a zip file" in str(error):  # it began as one, so its index, which comes last, is missing
            raise Refusal(f"The file is truncated: its {what} has no index. Copy it again.") from None
        raise Refusal(f"The file's {what} is damaged ({error}). Copy it again.") from None

"""Files in an S3 bucket, listed with their ETags and downloaded only to be read."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cityflow_dq.errors import SourceError
from cityflow_dq.extras import needs_extra
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import FetchedSource, FileRules, Listing
from cityflow_dq.source.folders import DELTA_LOG, ICEBERG_METADATA, WILDCARD, Selection
from cityflow_dq.source.names import is_data
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import Connection

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

_RETRIES = 3


def aws_options() -> dict[str, str]:
    """Resolve the usual AWS settings, profiles included, into options for obstore and deltalake."""
    with needs_extra("s3", "Using S3"):
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
        from botocore.session import Session  # type: ignore[import-untyped]
    session, setting = Session(), os.environ.get
    try:
        profile, credentials = session.get_scoped_config(), session.get_credentials()
        keys = credentials and credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise SourceError(mask(f"The AWS settings cannot be used: {error}")) from None
    endpoint = setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL") or setting("AWS_ENDPOINT")
    endpoint = endpoint or profile.get("endpoint_url", "")
    options = {
        "aws_region": setting("AWS_REGION") or session.get_config_variable("region") or "us-east-1",
        "aws_endpoint": endpoint,
        "aws_allow_http": str(endpoint.startswith("http://")).lower(),
        "aws_access_key_id": keys and keys.access_key,
        "aws_secret_access_key": keys and keys.secret_key,
        "aws_session_token": keys and keys.token,
        "aws_skip_signature": not keys and "true",  # a public bucket needs no keys
    }
    return {name: value for name, value in options.items() if value}


def s3_problem(error: BaseException) -> str:
    """Say why a request failed. The libraries' own text is long, and may quote keys."""
    text = str(error)
    if "NoSuchBucket" in text:
        return "the bucket does not exist"
    if re.search(r"\b40[13] (Forbidden|Unauthorized)|InvalidAccessKey|SignatureDoes|ExpiredToken", text):
        return "access was denied; check the AWS keys or profile, and their permissions"
    if re.search("error sending request|timed out|response body", text, re.I):
        return "the server could not be reached, or the connection was cut"
    return mask(" ".join(re.split(r"Debug source|Stack backtrace|<\?xml", text)[0].split()).rstrip(".:"))


@dataclass(frozen=True)
class S3Path:
    """A bucket, the longest key in it without wildcards, and the glob below that."""

    bucket: str
    key: str
    pattern: str

    @classmethod
    def of(cls, address: str) -> S3Path:
        bucket, *names = address.partition("://")[2].rstrip("/").split("/")
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise SourceError(f"{mask(address)} names no bucket. Give keys by the usual AWS settings.")
        fixed = next((n for n, name in enumerate(names) if WILDCARD.search(name)), len(names))
        return cls(bucket, "/".join(names[:fixed]), "/".join(names[fixed:]))

    def beside(self, name: str) -> str:
        """Give the address of a file in the same folder."""
        folder = self.key.rpartition("/")[0] if is_data(self.key) else self.key
        return "/".join(filter(None, [f"s3://{self.bucket}", folder, name]))

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        with needs_extra("s3", "Using S3"):
            from obstore.exceptions import BaseError
        try:
            yield
        except (BaseError, FileNotFoundError, ValueError) as error:
            place = mask(f"s3://{self.bucket}/{self.key}")
            raise SourceError(f"Cannot read {place}: {s3_problem(error)}.") from None

    @cached_property
    def store(self) -> S3Store:
        from obstore.store import S3Store

        options: Any = aws_options()
        client: Any = {"allow_http": options.pop("aws_allow_http"), "timeout": timedelta(hours=1)}
        client["read_timeout"] = timedelta(seconds=60)
        return S3Store(
            self.bucket, config=options, client_options=client, retry_config={"max_retries": _RETRIES}
        )

    def first_keys(self, folder: str) -> list[str]:
        """List a folder's first objects, to tell what it holds."""
        with self.explaining_errors():
            return [each["path"] for each in next(iter(self.store.list(folder or None)), [])]


def is_delta_table(address: str) -> bool:
    path = S3Path.of(address)
    with suppress(SourceError):  # the listing will say what is wrong
        if not (path.pattern or is_data(path.key)):
            return bool(path.first_keys(Path(path.key, DELTA_LOG).as_posix()))
    return False


class S3Source(FetchedSource):
    """One object, or those below a prefix or matching a glob, chosen as a folder's files are."""

    downloads_to_read = True

    def __init__(self, address: str, rules: FileRules) -> None:
        super().__init__(mask(address.rstrip("/")))
        self._address, self._rules = address, rules
        self._objects: dict[str, ObjectMeta] = {}  # by key

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        self._path = path = S3Path.of(self._address)  # anew, since temporary keys expire
        with path.explaining_errors():
            named = self._named_object()
            objects = [named] if named else path.store.list(path.key or None).collect()
        # An empty object may only mark a folder.
        folders = {folder for each in objects for folder in Path(each["path"]).parents}
        self._objects = {
            each["path"]: each for each in objects if each["size"] or Path(each["path"]) not in folders
        }
        found = Selection(files={Path(path.key).name: Path(path.key)}) if named else self._selection()
        self.versions = {name: _version(self._objects[key.as_posix()]) for name, key in found.files.items()}
        return self._rules.listing(found)

    def _named_object(self) -> ObjectMeta | None:
        if self._path.key and not (self._path.pattern or self._address.endswith("/")):
            with suppress(FileNotFoundError):
                found = self._path.store.head(self._path.key)
                return found if found["size"] else None
        return None

    def _selection(self) -> Selection:
        path, found = self._path, Selection(self._rules.ignore, self._path.pattern)
        patterns = Path(path.pattern).parts
        for key in self._objects:
            names = key.removeprefix(path.key).strip("/").split("/")
            address = Path(f"s3://{path.bucket}/{key}")
            if any(map(address.is_relative_to, self._rules.exclude)) or not _matches(names, patterns):
                continue
            steps = range(1, len(names) + 1)
            reasons = (found.reason_to_skip("/".join(names[:n]), is_folder=n < len(names)) for n in steps)
            if reason := next(filter(None, reasons), None):
                found.ignored["/".join(names)] = reason
            else:
                found.files["/".join(names)] = Path(key)
        found.finish(self._address, Path(path.key), self._tables().get)
        return found

    def _tables(self) -> dict[Path, str]:
        """Find the Delta and Iceberg tables below the prefix, or around it."""
        keys = list(self._objects)
        for folder in Path(self._path.key).parents:
            with suppress(SourceError):  # the keys may reach no further than the prefix
                keys += self._path.first_keys((folder / DELTA_LOG).as_posix())
                keys += self._path.first_keys((folder / "metadata").as_posix())
        marks = {"Delta": rf"(.*/)?{DELTA_LOG}/", "Iceberg": rf"(.*/)?metadata/{ICEBERG_METADATA}"}
        found = ((re.match(mark, key), kind) for key in keys for kind, mark in marks.items())
        return {Path(match[1] or ""): kind for match, kind in found if match}

    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        with self._path.explaining_errors(), file.open("wb") as copy:
            answer = self._path.store.get(part.path.as_posix())
            self.versions[part.name] = _version(answer.meta)
            copy.writelines(answer.stream())


def _version(meta: ObjectMeta) -> str:
    return f"{meta['size']}-{meta['e_tag'] or meta['last_modified']}"


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a glob matches a key, or a folder on the way to it."""
    if not (names and patterns):
        return not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or _matches(names[1:], patterns)
    is_match = names[0] == patterns[0] or fnmatchcase(names[0], patterns[0])
    return is_match and _matches(names[1:], patterns[1:])

"""S3: the usual AWS settings, and a bucket's objects as a source that downloads them only to read them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cityflow_dq.errors import SourceError, needs_extra
from cityflow_dq.secrets import mask
from cityflow_dq.source.base import FetchedSource, FileRules, Listing
from cityflow_dq.source.folders import DELTA_LOG, ICEBERG_METADATA, WILDCARD, Selection
from cityflow_dq.source.names import is_data
from cityflow_dq.source.rows import Part
from cityflow_dq.sql import Connection

if TYPE_CHECKING:
    from obstore.store import S3Credential, S3Store

_RETRIES = 3
_CONNECT_SECONDS, _READ_SECONDS = 10, 60
_CHUNK_BYTES = 1 << 20
_WRONG_REGION = re.compile(r"Redirect|AuthorizationHeaderMalformed|IllegalLocationConstraint|\(301\)")
# Patterns in the libraries' errors, and what each means. The first that matches is taken.
_PROBLEMS = {
    r"NoSuchBucket": "the bucket does not exist",
    r"InvalidObjectState": "the object is archived; restore it, or add it to source.ignore",
    r"(?:<Region>|expecting (?:'|&apos;|&#39;))([\w-]+)": r"the bucket is in \1; set AWS_REGION to that",
    r"PermanentRedirect|redirect without LOCATION": "the bucket is in another region; set AWS_REGION to it",
    r"ExpiredToken": "the temporary AWS keys have expired; renew them",
    r"\b40[13]\)? (?:Forbidden|Unauthorized|when)|AccessDenied|InvalidAccessKey|SignatureDoes": (
        "access was denied; check the AWS keys or profile, and their permissions"
    ),
    r"error sending request|time(?:d )?out|response (?:body|stream)|not connect|was closed|bytes expected": (
        "the server could not be reached, or the connection was cut"
    ),
}


class AwsSettings:
    """The keys, region and endpoint that the AWS command line would use."""

    def __init__(self) -> None:
        with needs_extra("s3", "Using S3"):
            from botocore.configprovider import ConfiguredEndpointProvider  # type: ignore[import-untyped]
            from botocore.session import Session  # type: ignore[import-untyped]
        with _explaining_errors("use the AWS settings"):
            self._session = session = Session()
            self._credentials = session.get_credentials()  # none for a public bucket
            region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
            self._region = region or "us-east-1"
            configured = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3")
            is_ignored = session.get_config_variable("ignore_configured_endpoint_urls")
            self._endpoint = (None if is_ignored else configured.provide()) or os.environ.get("AWS_ENDPOINT")

    def keys(self) -> S3Credential:
        """Give the keys as they are now. botocore renews temporary ones shortly before they expire."""
        with _explaining_errors("use the AWS settings"):
            keys = self._credentials.get_frozen_credentials()
        is_temporary = hasattr(self._credentials, "refresh_needed")
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) if is_temporary else None,  # so obstore asks again each time
        }

    def options(self) -> dict[str, str]:
        """Give the settings and the present keys as deltalake takes them."""
        keys: Any = self.keys() if self._credentials else {}
        options = {
            "aws_region": self._region,
            "aws_endpoint": self._endpoint,
            "aws_allow_http": str((self._endpoint or "").startswith("http://")).lower(),
            "aws_access_key_id": keys.get("access_key_id"),
            "aws_secret_access_key": keys.get("secret_access_key"),
            "aws_session_token": keys.get("token"),
            "aws_skip_signature": None if keys else "true",
            "max_retries": str(_RETRIES),
        }
        return {name: value for name, value in options.items() if value}

    def store(self, bucket: str, prefix: str) -> S3Store:
        with needs_extra("s3", "Using S3"):
            from obstore.store import S3Store
        options = self.options()
        without_keys = options.keys() & {"aws_region", "aws_endpoint", "aws_skip_signature"}
        config: Any = {name: options[name] for name in without_keys}
        return S3Store(
            bucket,
            prefix=prefix or None,
            config=config,
            client_options={
                "allow_http": options["aws_allow_http"] == "true",
                "timeout": timedelta(hours=1),
                "read_timeout": timedelta(seconds=_READ_SECONDS),
            },
            retry_config={"max_retries": _RETRIES},
            credential_provider=self.keys if self._credentials else None,
        )

    def client(self) -> Any:
        """Make a botocore client. Unlike obstore, it takes any key, such as one with `//`."""
        from botocore import UNSIGNED  # type: ignore[import-untyped]
        from botocore.config import Config  # type: ignore[import-untyped]

        config = Config(
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=_READ_SECONDS,
            retries={"mode": "standard", "total_max_attempts": _RETRIES},
            signature_version=None if self._credentials else UNSIGNED,
        )
        return self._session.create_client("s3", self._region, endpoint_url=self._endpoint, config=config)


def open_store(address: str) -> S3Store:
    """Open `s3://bucket/prefix` as a store whose keys are relative to the prefix, and whose AWS keys are renewed."""
    path = S3Path.of(address)
    return AwsSettings().store(path.bucket, "/".join(filter(None, [path.key, path.pattern])))


def s3_problem(error: BaseException) -> str:
    """Say why a request failed. The libraries' own text is long, and may quote keys."""
    text, answer = str(error), getattr(error, "response", None) or {}
    if isinstance(answer, dict) and _WRONG_REGION.search(text):
        header = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")
        text += f"<Region>{region}" if (region := header or answer.get("Error", {}).get("Region")) else ""
    for pattern, problem in _PROBLEMS.items():
        if match := re.search(pattern, text, re.IGNORECASE):
            return match.expand(problem)
    return mask(" ".join(re.split(r"Debug source|Stack backtrace|<\?xml", text)[0].split()).rstrip(".:"))


@contextmanager
def _explaining_errors(task: str) -> Iterator[None]:
    with needs_extra("s3", "Using S3"):
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
    try:
        yield
    except (BotoCoreError, ClientError, ValueError) as error:
        raise SourceError(mask(f"Cannot {task}: {s3_problem(error)}.")) from None


@dataclass(frozen=True)
class S3Path:
    """An S3 address: its bucket, the start of its key that has no wildcards, and the glob below that."""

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

    @cached_property
    def _client(self) -> Any:
        return AwsSettings().client()

    def objects(self, folder: str, limit: int | None = None, after: str = "") -> dict[str, str]:
        """Give the version of each object below a folder, by key."""
        with _explaining_errors(f"read s3://{self.bucket}/{self.key}"):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket,
                Prefix=folder and f"{folder}/",
                PaginationConfig={"MaxItems": limit},
                **({"StartAfter": after} if after else {}),
            )
            found = [each for page in pages for each in page.get("Contents", [])]
        # An empty object may only mark a folder.
        folders = {parent for each in found for parent in Path(each["Key"]).parents}
        return {
            each["Key"]: _version(each["Size"], each)
            for each in found
            if each["Size"] or not (each["Key"].endswith("/") or Path(each["Key"]) in folders)
        }

    def first_keys(self, folder: str) -> list[str]:
        """List a folder's first objects, to tell what it holds."""
        return list(self.objects(folder, limit=1000))

    def named_object(self) -> dict[str, str]:
        """Give the key and version of the object with exactly this key, if there is one."""
        with _explaining_errors(f"read s3://{self.bucket}/{self.key}"):
            # Keys that are limited to `orders/*` are denied `orders` itself, and may still list below it.
            with suppress(self._client.exceptions.ClientError):
                found = self._client.head_object(Bucket=self.bucket, Key=self.key)
                if found["ContentLength"]:
                    return {self.key: _version(found["ContentLength"], found)}
            return {}

    def read_if_there(self, key: str) -> bytes | None:
        with (
            _explaining_errors(f"read s3://{self.bucket}/{key}"),
            suppress(self._client.exceptions.NoSuchKey),
        ):
            return bytes(self._client.get_object(Bucket=self.bucket, Key=key)["Body"].read())
        return None

    def download(self, key: str, file: Path) -> str:
        """Write an object to a file, and give the version that was read."""
        with _explaining_errors(f"read s3://{self.bucket}/{key}"), file.open("wb") as copy:
            answer = self._client.get_object(Bucket=self.bucket, Key=key)
            copy.writelines(answer["Body"].iter_chunks(_CHUNK_BYTES))
        return _version(answer["ContentLength"], answer)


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
        self._address, self._path, self._rules = address, S3Path.of(address), rules
        self._keys: dict[Path, str] = {}  # by the part's path, which has no doubled slashes

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        path = self._path
        may_be_object = path.key and not (path.pattern or self._address.endswith("/"))
        named = path.named_object() if may_be_object else {}
        objects = named or path.objects(path.key)
        self._keys = {Path(key): key for key in objects}
        found = Selection(files={Path(path.key).name: Path(path.key)}) if named else self._selection()
        chosen = set(found.files.values())
        for key in objects:
            if (other := self._keys[Path(key)]) != key and Path(key) in chosen:
                raise SourceError(f"{self.label} has both {key} and {other}. Rename or remove one.")
        self.versions = {name: objects[self._keys[file]] for name, file in found.files.items()}
        return self._rules.listing(found)

    def _selection(self) -> Selection:
        """Choose the data files among the listed keys."""
        path, found = self._path, Selection(self._rules.ignore, self._path.pattern)
        patterns = Path(path.pattern).parts
        for file, key in self._keys.items():
            names = [name for name in key.removeprefix(path.key).split("/") if name]
            address = Path(f"s3://{path.bucket}/{key}")
            if any(map(address.is_relative_to, self._rules.exclude)) or not _matches(names, patterns):
                continue
            steps = range(1, len(names) + 1)
            reasons = (found.reason_to_skip("/".join(names[:n]), is_folder=n < len(names)) for n in steps)
            if reason := next(filter(None, reasons), None):
                found.ignored["/".join(names)] = reason
            else:
                found.files["/".join(names)] = file
        found.finish(self._address, Path(path.key), self._tables().get)
        return found

    def _tables(self) -> dict[Path, str]:
        """Find the folders of Delta and Iceberg tables below the prefix or above it, and each one's format."""
        keys = list(self._keys.values())
        for folder in Path(self._path.key).parents:
            with suppress(SourceError):  # the AWS keys may reach no further than the prefix
                keys += self._path.first_keys((folder / DELTA_LOG).as_posix())
                keys += self._path.first_keys((folder / "metadata").as_posix())
        marks = {"Delta": rf"(.*/)?{DELTA_LOG}/", "Iceberg": rf"(.*/)?metadata/{ICEBERG_METADATA}"}
        found = ((re.match(mark, key), kind) for key in keys for kind, mark in marks.items())
        return {Path(match[1] or ""): kind for match, kind in found if match}

    def fetch(self, con: Connection, part: Part, file: Path) -> None:
        self.versions[part.name] = self._path.download(self._keys[part.path], file)


def _version(size: int, described: dict[str, Any]) -> str:
    return f"{size}-{described.get('ETag') or described['LastModified']}"


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Tell whether a glob matches a key, or a folder on the way to it."""
    if not (names and patterns):
        return not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or _matches(names[1:], patterns)
    is_match = names[0] == patterns[0] or fnmatchcase(names[0], patterns[0])
    return is_match and _matches(names[1:], patterns[1:])

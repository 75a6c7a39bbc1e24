"""Sources at http(s) addresses. A file's cached copy is replaced atomically, and only when the file has changed.

A cached file is `<cache>/<place>/<period>/<name>`, and its ETag or date is kept beside it. Each place has one
lock, and one partial file that only the lock's holder writes.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from cityflow_dq.contract.declaration import Contract
from cityflow_dq.days import month_end, month_of, parse_period
from cityflow_dq.errors import SourceError, StoreError
from cityflow_dq.fingerprint import file_sha256
from cityflow_dq.places import bare, shown
from cityflow_dq.source.base import FileRules, Listing, Source, Unavailable
from cityflow_dq.source.reader.table import Refusal
from cityflow_dq.source.rows import Part
from cityflow_dq.source.unpack import format_of

if TYPE_CHECKING:
    from requests import Response
    from tenacity import RetryCallState

OnProgress = Callable[[str, int, int | None], None]  # label, bytes done, total

TIMEOUT_SECONDS = (10.0, 30.0)  # to connect, and between bytes
BACKOFF_SECONDS = (0.5, 2.0, 6.0)  # before each retry
MAX_RETRY_AFTER_SECONDS = 60.0
_CHUNK_BYTES = 1 << 18
_LOCK, _PARTIAL, _VALIDATORS = ".lock", ".partial", ".validators.json"
PATTERN_FIELD = re.compile(r"\{(\w*)\}")


class DownloadError(SourceError):
    """An address gave no usable file. `about` makes the whole message."""

    def __init__(self, reason: str, advice: str = "Try again later.") -> None:
        super().__init__(reason)
        self.reason, self.advice = reason, advice

    def about(self, url: str) -> str:
        return f"Could not download {shown(url)}: {self.reason}. {self.advice}"


class NotThere(DownloadError):
    """The file is not there. A server answers alike for a wrong path and for a file that is not published yet."""


class _Transient(DownloadError):
    """A failure that may pass, and so is worth another try."""

    retry_after = ""  # the server's header


class _Unreachable(_Transient):
    """The server as a whole is not answering, so its other files are not worth trying."""


def _place_folder(cache: Path, pattern: str) -> Path:
    """Name the cache's folder for an address or a pattern. Its credentials do not change the name."""
    try:
        parts = urlsplit(pattern)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host:
        raise SourceError(f"{shown(pattern)} is not a valid address. Check its host and port.")
    digest = hashlib.sha256(f"{bare(pattern)}?{parts.query}".encode()).hexdigest()
    return cache / f"{_safe(host)}-{digest[:12]}"


def _file_name(url: str) -> str:
    return _safe(unquote(urlsplit(url).path.rpartition("/")[2]))


def _safe(name: str) -> str:
    return re.sub(r'[\x00-\x1f\\/:*?"<>|]', "_", name)[-100:].strip(". ") or "download"


def sweep(cache: Path) -> None:
    """Remove the partial files that killed downloads left. A running download holds its lock, and is spared."""
    for partial in cache.glob(f"*/{_PARTIAL}"):
        from filelock import FileLock

        with suppress(OSError), FileLock(partial.with_name(_LOCK), timeout=0):  # Timeout is an OSError
            partial.unlink()


class Downloader:
    """Fetches one place's files for one command, and stops asking a server that does not answer."""

    def __init__(self, folder: Path, on_progress: OnProgress | None = None) -> None:
        self._folder = folder
        self._on_progress = on_progress or (lambda label, done, total: None)
        self._unreachable: _Unreachable | None = None

    def fetch(self, url: str, target: Path) -> None:
        """Bring `target`, below the place's folder, up to date. On an error it stays as it was."""
        if os.environ.get("CITYFLOW_OFFLINE", "").lower() not in ("", "0", "false", "no", "off"):
            raise DownloadError("CITYFLOW_OFFLINE is set", "Unset it, or give a local file.")
        if self._unreachable:
            raise self._unreachable
        from filelock import FileLock

        partial = self._folder / _PARTIAL
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / _LOCK):
                try:
                    self._retry(url, target, partial)
                finally:
                    partial.unlink(missing_ok=True)
        except _Unreachable as error:
            self._unreachable = error
            raise
        except OSError as error:
            raise StoreError(
                f"Could not write the download to {self._folder}: {error.strerror}. "
                "Check the disk's free space and the folder's permissions."
            ) from None

    def _retry(self, url: str, target: Path, partial: Path) -> None:
        # Not urllib3's Retry, which cannot try again after a body that was cut or is not the file.
        import tenacity

        def should_retry(error: BaseException) -> bool:
            """When offline with a cached copy, use that copy at once."""
            is_offline = isinstance(error, _Unreachable) and not error.retry_after
            return isinstance(error, _Transient) and not (is_offline and target.exists())

        backoff = tenacity.wait_chain(*map(tenacity.wait_fixed, BACKOFF_SECONDS))
        tenacity.Retrying(
            retry=tenacity.retry_if_exception(should_retry),
            stop=tenacity.stop_after_attempt(1 + len(BACKOFF_SECONDS)),
            wait=lambda state: max(backoff(state), _pause_asked_for(state)),
            reraise=True,
        )(self._attempt, url, target, partial)

    def _attempt(self, url: str, target: Path, partial: Path) -> None:
        conditions = _conditions(target)
        with _get(url, conditions) as response:
            if response.status_code == 304 and conditions:
                return
            _raise_for_status(response)
            self._receive(response, target.name, partial)
        try:
            format_of(Part(target.name, partial))
        except Refusal as refusal:  # such as a server's error page, which must not replace a good copy
            raise _Transient(f"what arrived is unusable. {refusal}".rstrip(".")) from None
        _keep(partial, target, response)

    def _receive(self, response: Response, name: str, partial: Path) -> None:
        from urllib3.exceptions import HTTPError

        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else None
        self._on_progress(name, 0, total)
        with partial.open("wb") as file:
            try:
                # Some servers call a .gz file's own compression its encoding.
                for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=not name.endswith(".gz")):
                    file.write(chunk)
                    self._on_progress(name, response.raw.tell() if total else file.tell(), total)
            except HTTPError:
                raise _Transient("the connection was cut or stalled before the end of the file") from None
            if total and response.raw.tell() != total:
                raise _Transient(f"only {response.raw.tell():,} of {total:,} bytes arrived")
            if not file.tell():
                raise _Transient("the answer was empty")
            file.flush()
            os.fsync(file.fileno())


def _get(url: str, conditions: dict[str, str]) -> Response:
    import requests
    from requests import exceptions

    headers = {"User-Agent": "cityflow-dq", "Accept-Encoding": "identity", **conditions}
    network = "Check the network, or give a local file."
    # The library's own messages quote the whole address, so none is passed on.
    try:
        return requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    except exceptions.SSLError:
        advice = "If its certificate is a private one, set REQUESTS_CA_BUNDLE."
        raise DownloadError("no secure connection could be made", advice) from None
    except exceptions.ProxyError:
        raise _Unreachable("the proxy did not connect", "Check HTTPS_PROXY and HTTP_PROXY.") from None
    except exceptions.Timeout:
        raise _Unreachable("the server did not answer in time", network) from None
    except exceptions.ConnectionError:
        raise _Unreachable("the server could not be reached", network) from None
    except (OSError, ValueError) as error:
        advice = "Check the address, and the proxy and certificate settings."
        raise DownloadError(f"the request failed ({type(error).__name__})", advice) from None


def _raise_for_status(response: Response) -> None:
    status = response.status_code
    reason = f"the server answered {status}"
    if status in (403, 404, 410):
        raise NotThere(reason, "Check the address, and that the file has been published.")
    if status in (408, 429) or status >= 500:
        error = _Unreachable(reason) if status == 429 else _Transient(reason)
        error.retry_after = response.headers.get("Retry-After", "")
        raise error
    if status != 200:
        raise DownloadError(reason, "Check the address and its credentials.")


def _pause_asked_for(state: RetryCallState) -> float:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    header = getattr(state.outcome and state.outcome.exception(), "retry_after", "")
    try:
        return min(Retry().parse_retry_after(header), MAX_RETRY_AFTER_SECONDS)
    except (InvalidHeader, ValueError, OverflowError):
        return 0


def _conditions(target: Path) -> dict[str, str]:
    """Give the headers that ask for the file only if it differs from an intact cached copy."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        known = json.loads(target.with_name(_VALIDATORS).read_bytes())
        if known["bytes"] == target.stat().st_size:
            return dict(known["conditions"])
    return {}


def _keep(partial: Path, target: Path, response: Response) -> None:
    """Move a finished download into place, and note its ETag or date."""
    validators = target.with_name(_VALIDATORS)
    validators.unlink(missing_ok=True)  # first, so that a crash cannot pair them with the wrong bytes
    target.parent.mkdir(exist_ok=True)
    if not (target.exists() and file_sha256(target) == file_sha256(partial)):
        partial.replace(target)
    etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
    conditions = {"If-None-Match": etag} if etag else {"If-Modified-Since": modified} if modified else {}
    validators.write_text(json.dumps({"bytes": target.stat().st_size, "conditions": conditions}))


def as_pattern(url: str) -> str:
    """Turn `YYYY-MM` and `YYYY-MM-DD` in an address into fields."""
    url = re.sub(r"YYYY([-_/]?)MM\1DD", r"{year}\1{month}\1{day}", url)
    return re.sub(r"YYYY([-_/]?)MM", r"{year}\1{month}", url)


@dataclass(frozen=True)
class AddressSource(Source):
    """One remote file, which may hold any days."""

    url: str
    rules: FileRules
    cache: Path | None
    on_progress: OnProgress | None
    is_remote = True

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        if self.cache is None:
            return Listing()
        sweep(self.cache)
        folder = _place_folder(self.cache, self.url)
        path = folder / "file" / _file_name(self.url)
        problem, notes = _not_downloaded(self.url), []
        if download and (days is not None or not path.exists()):
            try:
                Downloader(folder, self.on_progress).fetch(self.url, path)
            except DownloadError as error:
                problem = error.about(self.url)
                if path.exists():
                    notes.append(_using_copy(path, error))
                elif not days:
                    raise SourceError(problem) from None
        if path.exists():
            return Listing([self.rules.part(path.name, path)], notes=notes)
        return Listing(unavailable=dict.fromkeys(days or (), Unavailable(problem, waiting=False)))


class PatternSource(Source):
    """One remote file for each month or day. The methods name a period by its first day."""

    is_remote = True

    def __init__(self, pattern: str, contract: Contract, cache: Path, on_progress: OnProgress | None) -> None:
        self._fields = set(PATTERN_FIELD.findall(pattern))
        if self._fields - {"day"} != {"year", "month"}:
            raise SourceError(
                f"{shown(pattern)} is not a pattern of addresses. "
                "Use {year} and {month}, with {day} for daily files, and no other field."
            )
        self._pattern, self._contract, self._cache, self._on_progress = pattern, contract, cache, on_progress
        self._folder = _place_folder(cache, pattern)
        self._daily = "day" in self._fields

    def listing(self, days: Collection[date] | None = None, *, download: bool = True) -> Listing:
        sweep(self._cache)
        periods = {day: day if self._daily else month_of(day) for day in sorted(days or ())}
        downloader = Downloader(self._folder, self._on_progress) if download else None
        notes: list[str] = []
        problems = {
            first: self._refresh(first, downloader, notes) for first in dict.fromkeys(periods.values())
        }
        unavailable = {day: problem for day, first in periods.items() if (problem := problems[first])}
        return Listing(self._cached(), unavailable, notes=notes)

    def _refresh(self, first: date, downloader: Downloader | None, notes: list[str]) -> Unavailable | None:
        """Download or revalidate the file of the period that starts on `first`. Say why if there is none."""
        url, path = self._url(first), self._file(first).path
        today, source = self._contract.now().date(), self._contract.source
        last = first if self._daily else month_end(first)
        before_deadline = today <= source.deadline(last)
        not_published = f"{self._label(first)} is not published yet; it is expected by {source.due(last)}."
        if first > today:
            return None if path.exists() else Unavailable(not_published, waiting=True)
        if not downloader:
            return None if path.exists() else Unavailable(_not_downloaded(url), waiting=before_deadline)
        try:
            downloader.fetch(url, path)
        except DownloadError as error:
            if path.exists():
                notes.append(_using_copy(path, error))
            elif isinstance(error, NotThere) and before_deadline:
                return Unavailable(not_published, waiting=True)
            else:
                return Unavailable(error.about(url), waiting=False)
        return None

    def _cached(self) -> list[Part]:
        files = {}
        for folder in self._folder.glob("[0-9]*"):
            with suppress(ValueError):
                file = self._file(parse_period(folder.name)[0])
                if file.path.is_file():
                    files[file.name] = file
        return [files[name] for name in sorted(files)]

    def _file(self, first: date) -> Part:
        base, label = _file_name(self._url(first)), self._label(first)
        # Where the period is in the address's folders or query, every file has the same name.
        distinct = set(PATTERN_FIELD.findall(bare(self._pattern).rpartition("/")[2])) == self._fields
        name = base if distinct else f"{label}/{base}"
        return Part(name, self._folder / label / base, month_of(first), first if self._daily else None)

    def _url(self, first: date) -> str:
        values = dict(zip(("year", "month", "day"), first.isoformat().split("-"), strict=True))
        return PATTERN_FIELD.sub(lambda match: values[match[1]], self._pattern)

    def _label(self, first: date) -> str:
        return first.isoformat()[: 10 if self._daily else 7]


def _not_downloaded(url: str) -> str:
    return f"{shown(url)} has not been downloaded yet."


def _using_copy(path: Path, error: DownloadError) -> str:
    fetched = datetime.fromtimestamp(path.stat().st_mtime).date()
    return f"Could not look for a newer {path.name} ({error.reason}); using the copy of {fetched}."

import gzip
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import duckdb
import pytest

from cityflow_dq.errors import StoreError
from cityflow_dq.places import shown
from cityflow_dq.source import download
from cityflow_dq.source.download import Downloader, DownloadError, NotThere, sweep
from cityflow_dq_tests.http_server import Reply, serve

CSV = b"id,fare\n" + b"1,2.5\n" * 100_000


@pytest.fixture
def server(monkeypatch):
    with serve(monkeypatch) as running:
        running.files["/t.csv"] = CSV
        yield running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=asked.append))
    return asked


@pytest.fixture
def fetch(server, tmp_path):
    def run(name="t.csv", url=None, on_progress=None):
        target = tmp_path / "place" / "file" / name
        Downloader(tmp_path / "place", on_progress).fetch(url or f"{server.url}/{name}", target)
        return target

    return run


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "t.parquet"
    duckdb.connect().sql("FROM range(1000)").write_parquet(str(path))
    return path.read_bytes()


def kept(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()} - {".lock", ".validators.json"}


def identity(path):
    return path.stat().st_mtime_ns, path.stat().st_ino


def test_progress_runs_from_nothing_to_the_length(fetch):
    seen = []
    assert fetch(on_progress=lambda *call: seen.append(call)).read_bytes() == CSV
    assert (seen[0], seen[-1]) == (("t.csv", 0, len(CSV)), ("t.csv", len(CSV), len(CSV)))
    assert len(seen) > 2


def test_a_body_without_a_length_has_no_total(server, fetch):
    server.script.append(Reply(body=CSV, headers={"Content-Length": None}))
    seen = []
    fetch(on_progress=lambda *call: seen.append(call))
    assert seen[-1] == ("t.csv", len(CSV), None)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_an_encoded_body_is_stored_as_its_name_says(server, fetch, name):
    packed = gzip.compress(CSV)
    server.script.append(Reply(body=packed, headers={"Content-Encoding": "gzip"}))
    assert fetch(name).read_bytes() == (packed if name.endswith(".gz") else CSV)


def test_a_redirect_is_followed(server, fetch):
    server.script.append(Reply(302, headers={"Location": "/t.csv"}))
    assert fetch("latest.csv").read_bytes() == CSV


def test_an_unchanged_file_is_not_sent_or_touched(server, fetch):
    before = identity(fetch())
    assert identity(fetch()) == before
    assert server.statuses == [200, 304]


def test_identical_bytes_leave_the_copy_alone(server, fetch):
    modified = "Mon, 01 Jan 2024 00:00:00 GMT"
    server.script.append(Reply(body=CSV, headers={"Last-Modified": modified}))
    before = identity(fetch())
    assert identity(fetch()) == identity(fetch()) == before
    assert server.requests[1].headers["If-Modified-Since"] == modified
    assert server.statuses == [200, 200, 304]


def test_a_replaced_file_is_fetched(server, fetch):
    fetch()
    server.files["/t.csv"] = CSV.replace(b"2.5", b"3.5")
    assert fetch().read_bytes() == server.files["/t.csv"]


@pytest.mark.parametrize("damaged", ["t.csv", ".validators.json"])
def test_a_damaged_cache_mends_itself(fetch, damaged):
    fetch().with_name(damaged).write_bytes(b'{"by')
    assert fetch().read_bytes() == CSV


def test_passing_trouble_is_retried_with_longer_pauses(server, fetch, pauses):
    server.script += [Reply(500), Reply(body=CSV, cut_at=300_000), Reply(body=b"<html>Busy</html>")]
    assert fetch().read_bytes() == CSV
    assert pauses == [0.5, 2, 6]


@pytest.mark.parametrize(("header", "pause"), [("7", 7), ("86400", 60), ("soon", 0.5), ("-3", 0.5)])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured_up_to_a_cap(server, fetch, pauses, status, header, pause):
    server.script.append(Reply(status, headers={"Retry-After": header}))
    fetch()
    assert pauses == [pause]


def test_retry_after_may_be_a_date(server, fetch, pauses):
    later = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    server.script.append(Reply(503, headers={"Retry-After": later}))
    fetch()
    assert pauses == [60]


@pytest.mark.parametrize(("status", "kind"), [(403, NotThere), (404, NotThere), (401, DownloadError)])
def test_a_refusal_is_not_retried(server, fetch, status, kind):
    server.missing_status = status
    with pytest.raises(kind, match=str(status)):
        fetch("other.csv")
    assert server.statuses == [status]


@pytest.mark.parametrize(
    ("name", "reply", "reason"),
    [
        ("t.csv", Reply(body=CSV, cut_at=1000), "cut"),
        ("t.csv", Reply(body=b"9\r\nid,f", headers={"Transfer-Encoding": "chunked"}), "cut"),
        ("t.csv", Reply(body=b"\xef\xbb\xbf\n<!DOCTYPE html><p>Sign in"), "HTML page"),
        ("t.csv", Reply(), "empty"),
        ("t.parquet", Reply(body=b"<html>Oops</html>"), "HTML page"),
        ("t.parquet", Reply(body=b"PAR1" + CSV), "footer"),
        ("t.xlsx", Reply(body=b"PK\x03\x04" + CSV), "truncated"),
        ("t.csv", Reply(502), "502"),
    ],
)
def test_a_bad_answer_never_reaches_the_cache(server, fetch, tmp_path, name, reply, reason):
    server.script += [reply] * 4
    with pytest.raises(DownloadError, match=reason):
        fetch(name)
    assert kept(tmp_path) == set()


def test_a_bad_replacement_leaves_the_good_copy(server, fetch, parquet):
    server.files["/t.parquet"] = parquet
    path = fetch("t.parquet")
    server.files["/t.parquet"] = parquet[:-1]
    with pytest.raises(DownloadError, match="footer"):
        fetch("t.parquet")
    assert path.read_bytes() == parquet


@pytest.mark.parametrize(("cut_at", "reason"), [(None, "in time"), (10, "stalled")])
def test_a_silent_server_times_out(server, fetch, monkeypatch, cut_at, reason):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", (5, 0.2))
    monkeypatch.setattr(download, "BACKOFF_SECONDS", (0,))
    server.script += [Reply(body=CSV, cut_at=cut_at, stall=True)] * 2
    with pytest.raises(DownloadError, match=reason):
        fetch()


def test_the_offline_switch_sends_nothing(server, fetch, monkeypatch):
    monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
    with pytest.raises(DownloadError, match="CITYFLOW_OFFLINE"):
        fetch()
    assert server.requests == []


def test_the_environments_proxy_is_used_unless_excepted(server, fetch, monkeypatch):
    with serve(monkeypatch) as proxy:
        proxy.upstream = server
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetch().read_bytes() == CSV
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        fetch()
        assert [request.path for request in proxy.requests] == [f"{server.url}/t.csv"]
        assert len(server.requests) == 2


def test_a_dead_proxy_is_named_without_its_password(fetch, monkeypatch):
    with serve(monkeypatch) as proxy:
        proxy.stop()
        monkeypatch.setenv("http_proxy", proxy.url.replace("://", "://me:hunter2@"))
        with pytest.raises(DownloadError, match="proxy") as caught:
            fetch()
    assert "hunter2" not in caught.value.about("http://127.0.0.1/t.csv")


def test_a_server_that_does_not_speak_tls_is_named(server, fetch):
    with pytest.raises(DownloadError, match="secure connection"):
        fetch(url=server.url.replace("http:", "https:") + "/t.csv")


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("https://me:p@ss@host:8080/a.csv?token=x#y", "https://host:8080/a.csv"),
        ("https://me:p/ss@host/a.csv", "https://host/a.csv"),
        ("https://host:8080/a@b.csv?mail=a@b", "https://host:8080/a@b.csv"),
        ("https://host?mail=a@secret", "https://host"),
    ],
)
def test_an_address_is_shown_without_secrets(url, safe):
    assert shown(url) == safe


def test_an_unwritable_cache_is_named(fetch, tmp_path):
    (tmp_path / "place").write_text("a file is in the way")
    with pytest.raises(StoreError, match="Could not write the download"):
        fetch()


def test_concurrent_runs_download_once(server, fetch):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fetch().read_bytes(), range(4))) == {CSV}
    assert server.statuses == [200, 304, 304, 304]


@pytest.mark.slow
def test_a_killed_download_is_swept_and_a_live_one_is_not(server, fetch, tmp_path):
    server.script.append(Reply(body=CSV, cut_at=300_000, stall=True))
    code = (
        "import sys, pathlib; from cityflow_dq.source.download import Downloader;"
        "place = pathlib.Path(sys.argv[2]); Downloader(place).fetch(sys.argv[1], place / 'file' / 't.csv')"
    )
    command = [sys.executable, "-c", code, f"{server.url}/t.csv", tmp_path / "place"]
    with subprocess.Popen(command, env=os.environ) as child:
        try:
            while not kept(tmp_path) and child.poll() is None:
                time.sleep(0.01)
            sweep(tmp_path)
        finally:
            child.kill()
    assert kept(tmp_path) == {".partial"}
    sweep(tmp_path)
    assert kept(tmp_path) == set()
    assert fetch().read_bytes() == CSV

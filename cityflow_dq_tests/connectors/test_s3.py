"""AWS's settings and answers, against a small server on loopback that answers as S3 is documented to."""

import json
import os
import re
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from cityflow_dq import Contract, build_definitions
from cityflow_dq.contract.columns import Column, Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.source.base import FileRules
from cityflow_dq.source.place import open_place
from cityflow_dq.source.s3 import open_store
from cityflow_dq.sql import scratch_connection
from cityflow_dq_tests.connectors.servers import HOST, aws_settings

pytest.importorskip("botocore")
pytestmark = pytest.mark.slow
LAYOUT = Layout({"id": Column(type="integer")})


class Bucket(BaseHTTPRequestHandler):
    """Its keys reach only `orders/*`."""

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        key, prefix = (
            unquote(url.path).removeprefix("/lake").removeprefix("/"),
            parse_qs(url.query).get("prefix", [""])[0],
        )
        server.keys_used.append(re.search(r"Credential=(\w+)", self.headers["Authorization"])[1])
        if server.refusal:
            return self.answer(*server.refusal)
        if not (key or prefix).startswith("orders/"):
            return self.answer(403, "<Error><Code>AccessDenied</Code></Error>")
        if "archived" in key:
            return self.answer(
                403, "<Error><Code>InvalidObjectState</Code><Message>Not valid</Message></Error>"
            )
        if key:
            return self.answer(200, server.objects[key]) if key in server.objects else self.answer(404, "")
        entry = "<Contents><Key>{}</Key><Size>5</Size><ETag>v1</ETag></Contents>"
        entries = "".join(entry.format(name) for name in server.objects if name.startswith(prefix))
        return self.answer(200, f"<ListBucketResult>{entries}</ListBucketResult>")

    do_HEAD = do_GET

    def answer(self, status, text, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), "ETag": "v1", **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode() if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def lake(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer((HOST, 0), Bucket) as server:
        server.objects, server.keys_used, server.refusal = {"orders/a.csv": "id\n1\n"}, [], None
        for name, value in aws_settings(server.server_port).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def ids(address="s3://lake/orders"):
    source = open_place(address, FileRules(LAYOUT), None, None)
    with scratch_connection() as (con, scratch):
        queries = [source.read(con, part, LAYOUT, scratch).query for part in source.listing().files]
        return [con.execute(f"SELECT id FROM ({query})").fetchall()[0][0] for query in queries]


def use_profile(monkeypatch, folder, text):
    (folder / "config").write_text(text)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))


def test_limited_keys_need_no_slash_and_a_doubled_slash_is_read(lake):
    lake.objects["orders//b.csv"] = "id\n2\n"
    assert ids() == [1, 2]
    lake.objects["orders/b.csv"] = "id\n3\n"
    with pytest.raises(SourceError, match=r"both orders//b\.csv and orders/b\.csv"):
        ids()


def test_dagsters_partitions_begin_with_the_first_dated_object(lake, tmp_path):
    lake.objects = {"orders/archived_2024-03-02.csv": ""}  # which cannot be downloaded
    contract = Contract(name="orders", time_column="at", columns={"at": Column(type="date")})
    defs = build_definitions(contract, home=tmp_path / "home", source="s3://lake/orders")
    assert defs.resolve_assets_def("raw_orders").partitions_def.get_first_partition_key() == "2024-03-02"


def test_a_profiles_services_endpoint_is_used(lake, monkeypatch, tmp_path):
    # The profile's general endpoint is on loopback too, so that no mistake here can reach AWS.
    url = os.environ["AWS_ENDPOINT_URL"]
    profile = f"[default]\nendpoint_url = {url}/wrong\nservices = own\n[services own]\ns3 =\n  endpoint_url = {url}\n"
    use_profile(monkeypatch, tmp_path, profile)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert ids() == [1]
    assert bytes(open_store("s3://lake/orders").get("a.csv").bytes()) == b"id\n1\n"


def test_temporary_keys_are_renewed_within_a_run(lake, monkeypatch, tmp_path):
    soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()  # so each request renews them
    keys = json.dumps({"Version": 1, "AccessKeyId": "K%d", "SecretAccessKey": "secret", "Expiration": soon})
    (tmp_path / "keys.py").write_text(f"import time; print({keys!r} % time.time_ns())")
    use_profile(
        monkeypatch, tmp_path, f"[default]\ncredential_process = {sys.executable} -S {tmp_path}/keys.py"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert ids() == [1]
    store = open_store("s3://lake/orders")
    store.get("a.csv")
    store.get("a.csv")
    assert len(set(lake.keys_used)) == len(lake.keys_used) > 3


def test_an_archived_object_is_named(lake):
    lake.objects["orders/archived.csv"] = ""
    with pytest.raises(SourceError, match=r"archived\.csv: the object is archived"):
        ids()


@pytest.mark.parametrize(
    "refusal",
    [
        (301, "<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": "eu-west-2"}),
        (400, "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-2</Region></Error>"),
    ],
)
def test_a_wrong_regions_answer_names_the_right_one(lake, refusal):
    lake.refusal = refusal
    with pytest.raises(SourceError, match="the bucket is in eu-west-2; set AWS_REGION"):
        ids()

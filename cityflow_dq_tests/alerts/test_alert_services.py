"""What is particular to e-mail, Teams and PagerDuty, against servers on loopback."""

import json
import socket
import threading
from dataclasses import asdict
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
from aiosmtpd.controller import Controller

from cityflow_dq.delivery.alerts import sender, transport
from cityflow_dq_tests.daily_orders import Shop

pytestmark = pytest.mark.slow


class MailServer:
    def __init__(self):
        self.refused, self.received = {"bob@example.com"}, {"ann": [], "bob": []}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        for address in envelope.rcpt_tos:
            subject = message_from_bytes(envelope.content, policy=policy.default)["Subject"]
            self.received[address.partition("@")[0]].append(subject.split()[2])
        return "250 OK"


@pytest.fixture
def posted(monkeypatch):
    """Send in this process, and to a server on loopback, since Apprise fixes these services' addresses."""
    received, post = [], requests.post

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(202)
            self.end_headers()

    def deliver(address, message):
        assert sender.send({"address": address, "reached": [], **asdict(message)})["problem"] is None

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(
            requests, "post", lambda _, **rest: post(f"http://127.0.0.1:{server.server_port}", **rest)
        )
        monkeypatch.setattr(transport, "send", deliver)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield received
        server.shutdown()


def run_days(shop, bad_rows):
    for number, bad in bad_rows.items():
        shop.write(number, bad)
        shop.run()


@pytest.mark.parametrize(("field", "bob_gets"), [(",", ["warns", "recovered"]), ("&cc=", ["recovered"])])
def test_a_refused_recipient_makes_nobody_get_a_message_twice(tmp_path, monkeypatch, field, bob_gets):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    mail, shop = MailServer(), Shop(tmp_path)
    server = Controller(mail, hostname="127.0.0.1", port=port)
    server.start()
    try:
        recipients = f"to=ann@example.com{field}bob@example.com"
        monkeypatch.setenv(
            "CITYFLOW_ALERT_URL", f"mailto://127.0.0.1:{port}?from=dq@example.com&{recipients}"
        )
        run_days(shop, {1: 12, 2: 12})
        assert mail.received == {"ann": ["warns"], "bob": []}
        mail.refused.clear()
        run_days(shop, {3: 0})
    finally:
        server.stop()
    assert mail.received == {"ann": ["warns", "recovered"], "bob": bob_gets}


def test_teams_gets_a_blank_line_between_lines(tmp_path, monkeypatch, posted):
    monkeypatch.setenv("CITYFLOW_ALERT_URL", "workflows://127.0.0.1/flow/signature")
    run_days(Shop(tmp_path), {1: 12})
    lines = posted[0]["attachments"][0]["content"]["body"][-1]["text"].split("\n")
    assert set(lines[1::2]) == {""} and lines[-1].startswith("Next: ")


def test_a_recovery_resolves_pagerdutys_incident_once_the_newest_day_passes(tmp_path, monkeypatch, posted):
    monkeypatch.setenv("CITYFLOW_ALERT_URL", "pagerduty://integration@key")
    shop = Shop(tmp_path)
    run_days(shop, {1: 12, 2: 12})
    run_days(shop, {1: 0})
    assert len(posted) == 1 and "warns on 2024-01-01" in posted[0]["payload"]["summary"]
    run_days(shop, {3: 0})
    assert [(each["event_action"], each["dedup_key"]) for each in posted] == [
        ("trigger", "orders/price_is_positive"),
        ("resolve", "orders/price_is_positive"),
    ]

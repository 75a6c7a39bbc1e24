"""Alerts from real runs to real servers on loopback."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from cityflow_dq.delivery.alerts import transport
from cityflow_dq.delivery.alerts.notify import alert_after_run, alert_now
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq_tests.daily_orders import Shop, day
from cityflow_dq_tests.trips import cli

SECRET = "s3cr3t-t0ken"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.meanwhile() == "hang up":
            return
        if self.server.status == 200:
            self.server.received.append(body)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _keep_bytecode(monkeypatch, tmp_path_factory):
    """Each delivery is a new process, which would otherwise compile all of Apprise's services again."""
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.fixture
def hook(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.received, server.status, server.meanwhile = [], 200, lambda: None
        server.url = f"json://bot:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}"
        monkeypatch.setenv("CITYFLOW_ALERT_URL", server.url)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def shop_kind():
    return Shop


def titles(hook):
    return [each["title"].removeprefix("orders: ") for each in hook.received]


def run_and_die(shop):
    with pytest.raises(KeyboardInterrupt), Run(shop.dataset) as run, connect() as con:
        list(run.execute(con, run.plan(con)))
        raise KeyboardInterrupt


@pytest.mark.slow
def test_a_warning_is_told_once_and_then_its_recovery(shop, hook):
    for number, bad in enumerate((0, 12, 12, 0)):
        shop.write(number, bad)
        shop.run()
    assert titles(hook) == [
        "price_is_positive warns on 2024-01-01",
        "price_is_positive recovered on 2024-01-03",
    ]
    assert [each["type"] for each in hook.received] == ["warning", "success"]
    for words in (
        "12 of 40 rows fail; it warns above 0, blocks above 50%",
        "Usual: 0.00% of rows failed on the last day that it passed",
        "Why: all 12 failures lie where shop = ",
        f"Next: cityflow-dq explain 2024-01-01 price_is_positive --home {shop.dataset.home}",
    ):
        assert words in hook.received[0]["message"]


@pytest.mark.slow
def test_a_backfill_sends_one_digest_though_the_daemon_ticks_meanwhile(shop, hook):
    for number, bad in enumerate((30, 30, 0, 5), 1):
        shop.write(number, bad)
    with Run(shop.dataset) as run, connect() as con:
        for _ in run.execute(con, run.plan(con)):
            assert alert_now(shop.dataset) == []
        alert_after_run(run.dataset, run.workspace, run.recorded)
    (digest,) = hook.received
    assert digest["message"].startswith("Blocked: 2024-01-01 to 2024-01-02")
    assert "Also on: 2024-01-02, 2024-01-04\nPassed again on: 2024-01-03" in digest["message"]


@pytest.mark.slow
def test_a_killed_run_loses_no_alert_and_rivals_do_not_double_it(shop, hook):
    shop.write(1, 5)
    run_and_die(shop)
    assert hook.received == []
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: shop.run([day(1)]), range(3)))
    alert_now(shop.dataset)
    assert titles(hook) == ["price_is_positive warns on 2024-01-01"]


@pytest.mark.slow
def test_turning_alerts_on_replays_nothing_but_tells_what_goes_on(shop, hook, monkeypatch):
    monkeypatch.delenv("CITYFLOW_ALERT_URL")
    shop.write(1, 5)
    shop.run()
    monkeypatch.setenv("CITYFLOW_ALERT_URL", hook.url)
    assert alert_now(shop.dataset) == []
    shop.write(2, 5)
    shop.run()
    assert titles(hook) == ["price_is_positive warns on 2024-01-02"]


@pytest.mark.slow
def test_a_failed_delivery_is_retried_and_no_secret_gets_out(shop, hook, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    hook.status = 500
    shop.write(1, 30)
    notes = shop.run()
    assert "was not sent: it answered HTTP 500" in notes[0]
    hook.status = 200
    notes += alert_now(shop.dataset) + alert_now(shop.dataset)
    assert titles(hook) == ["price_is_positive fails on 2024-01-01"]
    assert SECRET not in str([notes, caplog.text, capfd.readouterr(), hook.received])
    assert not any(SECRET.encode() in path.read_bytes() for path in shop.root.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_service_that_hangs_holds_neither_the_run_nor_the_home(shop, hook, monkeypatch):
    monkeypatch.setattr(transport, "TIME_LIMIT_SECONDS", 1)
    over = threading.Event()
    hook.meanwhile = lambda: over.wait(30) and "hang up"
    shop.write(1, 5)
    notes = shop.run()
    over.set()
    assert "did not answer" in notes[0]
    monkeypatch.setattr(transport, "TIME_LIMIT_SECONDS", 20)

    def commit_meanwhile():
        with shop.dataset.home.store.lock("create"):
            pass

    hook.meanwhile = commit_meanwhile
    assert alert_now(shop.dataset)[0].startswith("Sent an alert")


@pytest.mark.slow
def test_bad_routes_are_named_and_stop_no_other(shop, hook):
    shop.changes = {
        "alerts": [
            {"url": f"json://127.0.0.1/{SECRET}/${{NOT_SET_ANYWHERE}}"},
            {"url": f"json:/bot:{SECRET}@"},
        ]
    }
    shop.write(1, 5)
    unset, nonsense, sent = shop.run()
    assert "NOT_SET_ANYWHERE is not set" in unset and SECRET not in unset and sent.startswith("Sent")
    assert (
        "route 2 of the contract" in nonsense and "does not understand" in nonsense and SECRET not in nonsense
    )


@pytest.mark.parametrize(
    "route",
    [
        "- json://bot:{}@127.0.0.1/hook",
        "- uri: slack://{}/b",
        "- slack://{}/b: fail",
        "- {{url:slack://{}/b}}",
        "- url: slack://{}/b: x",
        "- {{url: 'mailto:/bot:{}@127.0.0.1', severity: loud}}",
    ],
)
def test_a_mistyped_route_is_refused_without_its_secret(tmp_path, route):
    (path := tmp_path / "contract.yaml").write_text(f"extends: yellow\nalerts:\n{route.format(SECRET)}\n")
    done = cli("lint", path)
    assert done.exit_code == 2 and "contract.yaml:3" in done.output and SECRET not in done.output


@pytest.mark.slow
def test_overdue_data_is_told_once_and_then_its_return(shop, hook):
    shop.changes = {"source": {"grace_days": 3}}
    shop.write(1)
    shop.run()
    assert hook.received == []
    alert_now(shop.dataset)
    shop.run()
    shop.write((shop.dataset.contract.now().date() - day(1)).days)
    shop.run()
    assert titles(hook) == ["new data is overdue", "the data is fresh again"]


@pytest.mark.slow
def test_email_arrives_with_the_datas_markup_disarmed(shop, monkeypatch):
    mails = []

    async def keep(_server, _session, envelope):
        mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]

        class OnOurSocket(Controller):
            def _create_server(self):
                return self.loop.create_server(self._factory_invoker, sock=listening)

        server = OnOurSocket(
            SimpleNamespace(handle_DATA=keep), "127.0.0.1", port, server_hostname="localhost"
        )
        server.start()
        try:
            monkeypatch.setenv("MAIL_PORT", str(port))
            url = "mailto://127.0.0.1:${MAIL_PORT}?from=dq@example.com&to=oncall@example.com"
            shop.changes = {"alerts": [{"url": url}]}
            shop.write(1, 12, shop="<b>@here</b>")
            shop.run()
        finally:
            server.stop()
    (mail,) = mails
    assert mail["Subject"] == "orders: price_is_positive warns on 2024-01-01"
    text = mail.get_body(("html", "plain")).get_content()
    assert "here" in text and "@here" not in text and "<b>" not in text
    assert "cityflow-dq explain 2024-01-01 price_is_positive --home" in text


@pytest.mark.slow
def test_running_only_the_checks_alerts_but_claims_no_block(shop, hook):
    shop.changes = {"checks": {}}
    shop.write(1, 30)
    shop.run()
    shop.changes = {}
    with Run(shop.dataset) as run, connect() as con:
        list(run.recheck(con, [str(day(1))], "checks-only"))
        alert_after_run(run.dataset, run.workspace, run.recorded)
    (alert,) = hook.received
    assert alert["message"].startswith("FAIL: price_is_positive") and "Not published" not in alert["message"]


def test_a_damaged_outbox_is_a_note_and_not_a_failure(shop, hook):
    shop.write(1)
    shop.run()
    next((shop.dataset.home.local / "state/alerts").glob("*-1.json")).write_text("{")
    (note,) = shop.run()
    assert note.startswith("Alerts were not sent") and "damaged" in note


@pytest.mark.slow
def test_with_no_route_and_no_block_nothing_heavy_is_imported(shop):
    script = f"""
import sys
from pathlib import Path
from cityflow_dq.delivery.alerts.notify import alert_after_run, alert_now
from cityflow_dq_tests.daily_orders import Shop
shop = Shop(Path({str(shop.root)!r}))
shop.write(1, 5)
print(shop.run() + alert_now(shop.dataset), {{"apprise", "jinja2"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[] set()"

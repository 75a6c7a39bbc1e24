"""Real PostgreSQL and SeaweedFS servers on loopback, and a relay that can break the line to them."""

import json
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

HOST, USER, PASSWORD, BUCKET = "127.0.0.1", "tester", "hunter2-sesame", "lake"
OPEN_BUCKET = "open-lake"  # needs no keys
INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
WEED = shutil.which("weed")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command, is_ready, stop_with, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            deadline = time.monotonic() + 180
            while not is_ready():
                assert server.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.2)
            yield
        finally:
            server.send_signal(stop_with)


@contextmanager
def postgres_server():
    """Start a server that asks for the password, and give its port."""
    programs, [port] = Path(INITDB).resolve().parent, free_ports(1)
    with TemporaryDirectory() as folder:
        options = {"cwd": folder}
        Path(folder, "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "postgres")
            options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        settings = ["-U", USER, "--pwfile=password", "--auth=md5", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run([programs / "initdb", "data", *settings], check=True, capture_output=True, **options)
        address = ["-h", HOST, "-p", str(port)]
        command = [programs / "postgres", "-D", "data", *address, "-k", "", "-F", "-c", "TimeZone=Asia/Tokyo"]
        ready = [programs / "pg_isready", "-q", "-U", USER, "-d", "postgres", *address]
        with running(command, lambda: subprocess.run(ready).returncode == 0, signal.SIGQUIT, **options):
            yield port


def postgres_url(port, password=PASSWORD):
    return f"postgresql://{USER}:{password}@{HOST}:{port}/postgres"


def aws_settings(port):
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def point_aws_at(port, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in aws_settings(port).items():
        monkeypatch.setenv(name, value)


def s3_client(port):
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        retries={"total_max_attempts": 1}, proxies={}, request_checksum_calculation="when_required"
    )
    keys = {"aws_access_key_id": USER, "aws_secret_access_key": PASSWORD}
    return Session().create_client(
        "s3", "us-east-1", endpoint_url=f"http://{HOST}:{port}", config=config, **keys
    )


@contextmanager
def s3_server():
    """Start SeaweedFS with one bucket and one pair of keys, and give its S3 port."""
    from botocore.exceptions import BotoCoreError, ClientError

    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    client = s3_client(ports["s3.port"])

    def takes_objects():
        for bucket in (OPEN_BUCKET, BUCKET):
            with suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket=bucket)
        with suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")

    with TemporaryDirectory() as folder:
        keys = [{"accessKey": USER, "secretKey": PASSWORD}]
        identity = {"name": USER, "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        anyone = {
            "name": "anonymous",
            "actions": [f"{each}:{OPEN_BUCKET}" for each in ("Read", "Write", "List")],
        }
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity, anyone]}))
        command = [WEED, "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
        command += ["-s3", "-s3.config=s3.json", f"-s3.ip.bind={HOST}", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=50", "-volume.minFreeSpace=0"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with running(command, takes_objects, signal.SIGKILL, cwd=folder):
            yield ports["s3.port"]


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to and from one of those servers, and keeps what the clients sent."""

    daemon_threads = True

    def __init__(self, server_port):
        super().__init__((HOST, 0), _Passage)
        self.server_port, self.port = server_port, self.server_address[1]
        self.sent = bytearray()
        self.cut_when = None  # a function of the bytes that a client sends; when true, its line is dropped
        self.rewrite = bytes  # changes what a client sends on its way
        self.longest_answer = float("inf")  # in bytes; once a line has carried more, all are dropped
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Passage(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection((HOST, self.server.server_port)) as upstream:
            threading.Thread(target=self.pass_on, args=(upstream, self.request), daemon=True).start()
            self.pass_on(self.request, upstream)

    def pass_on(self, sender, receiver):
        relay, answered = self.server, 0
        with suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := sender.recv(1 << 16):
                if sender is self.request:
                    relay.sent += data
                    if relay.cut_when and relay.cut_when(data):
                        break
                    data = relay.rewrite(data)
                elif (answered := answered + len(data)) > relay.longest_answer:
                    relay.cut_when = lambda data: True
                    break
                receiver.sendall(data)
        for end in (sender, receiver):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

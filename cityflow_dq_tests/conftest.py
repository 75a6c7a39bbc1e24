import atexit
import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import duckdb
import pytest
import typer.testing
from hypothesis import settings

from cityflow_dq_tests import databases
from cityflow_dq_tests.connectors import servers

# No test may reach the TLC or send telemetry; download tests lift the first for their own server.
for _name in [name for name in os.environ if name.startswith("CITYFLOW_") or name == "DAGSTER_HOME"]:
    if not _name.startswith("CITYFLOW_TEST_"):
        del os.environ[_name]
os.environ.pop("COLUMNS", None)  # pytest's workers inherit one, which would wrap the tables
os.environ["CITYFLOW_OFFLINE"] = "1"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["CITYFLOW_THREADS"] = "1"  # on a few rows, more threads only cost time
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# A shell's background job ignores Ctrl-C, and so would the processes that tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
MEMORY = Path("/dev/shm")
# Or one worker would still be in the middle of these when the other has finished.
LONGEST = {"test_real_files", "test_guides", "test_ui", "test_daemon", "test_kills", "test_install"}


def pytest_configure():
    gc.set_threshold(100_000)
    # Every commit is flushed, which on a disk doubles the time of a small build.
    is_usable = MEMORY.is_dir() and not os.statvfs(MEMORY).f_flag & (os.ST_NOEXEC | os.ST_RDONLY)
    if is_usable and shutil.disk_usage(MEMORY).free > 4e9 and "TMPDIR" not in os.environ:
        os.environ["TMPDIR"] = tempfile.tempdir = folder = tempfile.mkdtemp(dir=MEMORY)
        Path(folder).chmod(0o1777)  # PostgreSQL runs as another user
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONGEST)


def pytest_collection_finish():
    gc.freeze()  # or each search for garbage would go through all that was imported


@pytest.fixture(scope="session", autouse=True)
def reuse_what_is_slow_to_make():
    from alembic.script import ScriptDirectory

    read_migrations, migrations = ScriptDirectory.from_config, {}

    def migrations_of(config):
        """Dagster loads all of them for each database that it creates."""
        return migrations.setdefault(config.get_main_option("script_location"), read_migrations(config))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duckdb, "connect", databases.connect)
        patch.setattr(typer.testing, "_get_command", cache(typer.main.get_command))
        patch.setattr(ScriptDirectory, "from_config", migrations_of)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real files and their right answers, which is not part of the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real TLC files in ../shared are not here")
    return folder


@pytest.fixture(autouse=True)
def every_thread_for_real_files(request, monkeypatch):
    if "shared" in request.fixturenames:
        monkeypatch.delenv("CITYFLOW_THREADS")


@pytest.fixture(scope="session")
def postgres_port():
    pytest.importorskip("adbc_driver_postgresql")
    if not servers.INITDB:
        pytest.skip("PostgreSQL's server is not installed")
    with servers.postgres_server() as port:
        yield port


@pytest.fixture(scope="session")
def s3_port():
    pytest.importorskip("obstore")
    if not servers.WEED:
        pytest.skip("SeaweedFS (weed) is not installed")
    with servers.s3_server() as port:
        yield port


@pytest.fixture
def to_bucket(s3_port, tmp_path, monkeypatch):
    """A function that copies a folder, if there is one, to a new prefix of a real bucket, and gives its address."""
    from cityflow_dq_tests.homes import copy_to_bucket

    servers.point_aws_at(s3_port, monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return copy_to_bucket


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def either_home(request):
    """Runs a test twice. It is a function that gives the place of a home: its folder, or a copy in a bucket."""
    return request.getfixturevalue("to_bucket") if request.param == "bucket" else lambda folder: folder


@pytest.fixture
def shop_kind():
    """The kind of `Project` that `shop` is. A folder or file of tests that needs another table overrides this."""
    from cityflow_dq_tests.sales import Sales

    return Sales


@pytest.fixture
def shop(shop_kind, tmp_path, request):
    """A contract, an empty source and a home, which is also tried in a bucket if the test takes `either_home`."""
    made = shop_kind(tmp_path)
    if "either_home" in request.fixturenames:
        made.home = request.getfixturevalue("either_home")(made.home)
    return made


@pytest.fixture
def project(tmp_path):
    from cityflow_dq_tests.trips import Project

    return Project(tmp_path)


@pytest.fixture
def cluster(tmp_path):
    """A Dask scheduler and two worker processes, on loopback: its address, a client, and the workers."""
    distributed = pytest.importorskip("distributed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--no-nanny", "--nthreads", "1"]] * 2,
    ]
    started = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *quiet], cwd=tmp_path, stderr=subprocess.DEVNULL
        )
        for command in commands
    ]
    try:
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield address, client, started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()

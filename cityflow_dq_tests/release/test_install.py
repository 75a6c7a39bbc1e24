"""Installed as a user would, and used outside the checkout."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.trips import trips

pytestmark = pytest.mark.slow
UV = [sys.executable, "-m", "uv", "--quiet"]
LEFT_OUT = shutil.ignore_patterns("__pycache__")


def run(*command, status=0, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **settings)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def environment(folder, *packages):
    run(*UV, "venv", "--python", sys.executable, folder)
    run(*UV, "pip", "install", "--python", folder, *packages)
    return folder / "bin"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree's package, in a repository of its own, so that building leaves nothing here."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "cityflow_dq", folder / "cityflow_dq", ignore=LEFT_OUT)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def installed(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "build", "--installer", "uv", "--wheel", "--outdir", folder, clone)
    return environment(folder / "venv", "--constraint", ROOT / "constraints.txt", *folder.glob("*.whl"))


def assets_in_the_ui(command, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    query = json.dumps({"query": "{assetNodes {assetKey {path}}}"}).encode()
    request = Request(f"http://127.0.0.1:{port}/graphql", query, {"Content-Type": "application/json"})
    with subprocess.Popen([command, "ui", "--home", "cityflow_demo", "--port", str(port)], cwd=folder) as ui:
        try:
            for _ in range(180):
                assert ui.poll() is None
                try:
                    nodes = json.load(build_opener(ProxyHandler({})).open(request))["data"]["assetNodes"]
                    return {node["assetKey"]["path"][0] for node in nodes}
                except OSError:
                    time.sleep(1)
        finally:
            ui.terminate()
    return None


def test_the_wheel_runs_the_demo_the_report_and_the_ui(installed, tmp_path):
    command, home = installed / "cityflow-dq", ["--home", "cityflow_demo"]
    shown = run(command, "demo", cwd=tmp_path)
    for text in (
        "synthetic",
        "60 published, 1 blocked",
        "VendorID = 1 has no rows",
        "PULocationID = 154",
        "cityflow-dq ui",
    ):
        assert text in shown
    assert shown.strip().endswith(str(tmp_path / "cityflow_demo/health_report.html"))
    assert "1 published" in run(command, "run", "2024-04-01", "--force", *home, cwd=tmp_path)
    run(command, "report", "--out", "report.html", *home, cwd=tmp_path)
    assert "1 day is blocked" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "daily_borough_summary" in assets_in_the_ui(command, tmp_path)
    no_extra = run(
        command, "run", "2024-04-01", "--force", "--dask", "tcp://127.0.0.1:1", *home, cwd=tmp_path, status=2
    )
    assert 'pip install ".[dask]"' in no_extra
    (tmp_path / "dagster.yaml").write_text(
        "storage: {postgres: {postgres_url: 'postgresql://127.0.0.1:1/x'}}"
    )
    own = os.environ | {"DAGSTER_HOME": str(tmp_path)}
    assert 'pip install ".[postgres]"' in run(command, "run", *home, cwd=tmp_path, env=own, status=2)


def test_a_git_address_installs_every_file(installed, clone, tmp_path):
    pip = [sys.executable, "-m", "pip", "--python", installed / "python"]
    run(*pip, "install", "--no-deps", "--no-compile", "--target", tmp_path, f"git+{clone.as_uri()}")

    def files(root):
        found = (
            path for path in (root / "cityflow_dq").rglob("*") if path.is_file() and path.suffix != ".pyc"
        )
        return sorted(str(path.relative_to(root)) for path in found)

    assert files(tmp_path) == files(clone)
    settings = {"cwd": tmp_path / "bin", "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    assert "is valid" in run(tmp_path / "bin/cityflow-dq", "lint", "green", **settings)


@pytest.mark.parametrize("version", ["1.0.0", "1.4.*"])
def test_duckdb_1_opens_the_warehouse(project, tmp_path, version):
    project.write([*trips("2024-01-01", 4, 1), *trips("2009-01-01", 1)])
    project.run()
    views = [view for (view,) in project.sql("SHOW TABLES")]
    script = """import duckdb, sys
con = duckdb.connect(sys.argv[1], read_only=True, config={"autoinstall_known_extensions": False})
print([len(con.execute(f"FROM {view}").fetchall()) for view in sys.argv[2:]])"""
    python = environment(tmp_path / "old", f"duckdb=={version}") / "python"
    counts = run(python, "-c", script, project.home / "warehouse.duckdb", *views, cwd=tmp_path)
    assert json.loads(counts) == [project.count(view) for view in views]

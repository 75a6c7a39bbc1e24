from datetime import date, timedelta

import pytest

from cityflow_dq.contract import Contract, Source
from cityflow_dq.errors import SourceError
from cityflow_dq.places import anchored
from cityflow_dq.source import download
from cityflow_dq.source.place import open_source
from cityflow_dq_tests.http_server import Reply, serve

CONTRACT = Contract.model_validate(
    {
        "name": "orders",
        "time_column": "at",
        "columns": {"at": "timestamp"},
        "source": {"ignore": ["refunds_*", "archive/"], "expected_delay_days": 60, "grace_days": 45},
        "lookups": {"shops": {"columns": {"id": "integer"}}},
    }
)
CSV = b"at\n2024-01-15 10:00:00\n"
JAN_15, JAN_16, FEB_1 = date(2024, 1, 15), date(2024, 1, 16), date(2024, 2, 1)


@pytest.fixture
def place(tmp_path):
    return lambda where, **options: open_source(str(where), CONTRACT, tmp_path / "home" / "cache", **options)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "BACKOFF_SECONDS", (0,))
    with serve(monkeypatch) as running:
        running.files = {"/o_2024-01.csv": CSV, "/o_2024-02.csv": CSV}
        running.pattern = running.url + "/o_{year}-{month}.csv"
        yield running


def write(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(CSV)


def names(listing):
    return [file.name for file in listing.files]


def test_a_folder_gives_every_data_file_in_order_whatever_the_days(place, tmp_path):
    wanted = ["a.TSV", "b_2024-01.csv.gz", "date=2024-02-01/part-0.parquet", "z/c.csv"]
    write(tmp_path, *wanted)
    listing = place(tmp_path).listing([JAN_15])
    assert names(listing) == wanted
    assert [file.month for file in listing.files] == [None, date(2024, 1, 1), FEB_1, None]
    assert all(file.path == tmp_path / file.name for file in listing.files)
    assert not place(tmp_path).is_remote


@pytest.mark.parametrize("pattern", ["", "**/*", "**"])
def test_what_is_not_source_data_is_passed_over(place, tmp_path, pattern):
    write(tmp_path, ".a.csv", "._a.csv", "~$a.csv", "a.csv~", "a.csv.part", "a.tmp.csv", "a.csv.crdownload")
    write(tmp_path, ".git/a.csv", "__MACOSX/a.csv", "_temporary/0/a.parquet", "_SUCCESS", "README.txt")
    write(
        tmp_path, "Refunds_2024.csv", "archive/a.csv", "Shops.csv", "sub/shops.parquet", "home/data/a.parquet"
    )
    write(tmp_path, "given.csv", "good.csv")
    (tmp_path / "broken.csv").symlink_to(tmp_path / "nowhere")
    assert names(place(tmp_path / pattern, exclude=[tmp_path / "given.csv"]).listing()) == ["good.csv"]


def test_a_table_in_another_format_gets_a_note(place, tmp_path):
    write(tmp_path, "a.csv", "b.ods", "README.md")
    [note] = place(tmp_path).listing().notes
    assert note.startswith("Not read") and note.endswith(": b.ods.")


@pytest.mark.parametrize(
    "deliveries",
    [
        ["a.json", "b.jsonl.gz", "c.ndjson", "notes.XLSX", "sales_2024-01.zip"],
        ["s_2024-01-01.csv", "s_2024-01-02.jsonl", "s_2024-01-03.xlsx", "s_20240104.zip", "s_2024-02.json"],
        ["s_2024-01_part1.csv", "s_2024-01_part2.jsonl"],
        ["a.parquet", "b.jsonl"],
        ["dt=2024-01-01/part-0.csv", "dt=2024-01-02/part-0.json"],
    ],
)
def test_json_excel_and_zip_deliveries_are_listed(place, tmp_path, deliveries):
    write(tmp_path, *deliveries, "manifest.json", "_meta.json", "~$notes.xlsx")
    listing = place(tmp_path).listing()
    assert (names(listing), listing.notes, listing.conflicts) == (sorted(deliveries), [], {})


@pytest.mark.parametrize(
    ("table", "companion"),
    [
        ("s_2024-01-05.csv", "notes.xlsx"),
        ("s_2024-01-05.csv", "log_2024-01-06.jsonl"),
        ("s_2024-01-05.csv", "s_2024-01-05.json"),
        ("s_2024-01-05.csv", "old/s_2024-01-05.csv.zip"),
        ("s_2024-01-05.csv", "s_2024-01.zip"),
        ("s_2024-01-05.csv", "s_2024.zip"),
        ("s_2024-01.parquet", "s_2024-01-05.xlsx"),
        ("orders.csv", "for_ann/orders.xlsx"),
        ("orders_1.csv", "orders_2.zip"),
    ],
)
def test_what_only_accompanies_the_tables_is_noted_and_not_read(place, tmp_path, table, companion):
    write(tmp_path, table, companion)
    listing = place(tmp_path).listing()
    assert names(listing) == [table] and companion in listing.notes[0]
    assert names(place(tmp_path / "**" / f"*.{companion.rpartition('.')[2]}").listing()) == [companion]


@pytest.mark.parametrize("where", ["", "lake/**/*.parquet", "lake/t/*/*", "lake/t/data"])
@pytest.mark.parametrize(
    ("kind", "mark"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_a_tables_files_are_never_read_one_by_one(place, tmp_path, where, kind, mark):
    write(tmp_path, "lake/a.parquet", "lake/t/data/part-0.parquet", f"lake/t/{mark}")
    with pytest.raises(SourceError, match=f"{kind} table t, .* deleted and replaced rows"):
        place(tmp_path / where).listing()
    assert names(place(tmp_path / "lake/*.parquet").listing()) == ["a.parquet"]


@pytest.mark.parametrize("data", ["a.parquet", "a.orc"])
def test_an_iceberg_table_is_refused(place, tmp_path, data):
    write(tmp_path, f"data/{data}", "metadata/00001-0b8f4f0e-59c2-4a4b-9d4b-0f3d1c2a7e11.metadata.json")
    with pytest.raises(SourceError, match="Iceberg"):
        place(tmp_path).listing()


def test_a_snapshot_has_the_day_in_its_name(tmp_path):
    columns = {"on": {"type": "date", "from": "file_date"}, "id": "integer"}
    contract = Contract.model_validate({"name": "stock", "time_column": "on", "columns": columns})
    write(tmp_path, "2024-01-15/s.csv", "export_20240116_1030.csv", "s_2024-02.csv", "undated.csv")
    listing = open_source(str(tmp_path), contract, tmp_path / "home" / "cache").listing()
    assert [file.day for file in listing.files] == [JAN_15, JAN_16, FEB_1, None]
    assert not listing.conflicts


def test_a_variable_in_a_path_is_expanded_but_not_kept(place, tmp_path, monkeypatch):
    write(tmp_path, "sesame/a.csv")
    monkeypatch.setenv("LANDING", str(tmp_path / "sesame"))
    source = place("${LANDING}")
    [file] = source.listing().files
    assert source.location(file) == "${LANDING}/a.csv"
    file.path.unlink()
    assert source.was_deleted(source.location(file))


def test_only_relative_paths_are_anchored(tmp_path):
    kept = ["${LAKE}/a", "s3://lake/a/", "delta://${LAKE}", "delta:///lake", "/a"]
    assert [anchored(place, tmp_path) for place in kept] == kept
    assert (
        anchored("delta://lake", tmp_path)
        == f"delta://{anchored('lake', tmp_path)}"
        == f"delta://{tmp_path}/lake"
    )


def test_links_are_followed_but_not_round_a_loop(place, tmp_path):
    write(tmp_path, "in/a.csv", "out/b.csv")
    (tmp_path / "in/more").symlink_to(tmp_path / "out")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert names(place(tmp_path / "in").listing()) == ["a.csv", "more/b.csv"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("d[1]/a[1].csv", ["a[1].csv"]),
        ("d[1]/a[0-9].csv", ["a1.csv"]),
        ("d[1]/*.txt", ["b.txt"]),
        ("d[1]/refunds_1.csv", ["refunds_1.csv"]),
        ("d*", ["d[1]/a1.csv", "d[1]/a[1].csv"]),
        ("home/demo", ["c.csv"]),
    ],
)
def test_files_globs_and_literal_brackets(place, tmp_path, where, expected):
    write(tmp_path, "d[1]/a[1].csv", "d[1]/a1.csv", "d[1]/b.txt", "d[1]/refunds_1.csv", "home/demo/c.csv")
    assert names(place(tmp_path / where).listing()) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        ("in/*.parquet", "matches no data file"),
        ("in", r"holds no data file. Ignored: a.ods \(not a data file\), shops.csv \(a lookup"),
        ("home", "inside the home"),
    ],
)
def test_a_place_without_data_says_why(place, tmp_path, where, message):
    write(tmp_path, "in/a.ods", "in/shops.csv", "home/a.csv")
    with pytest.raises(SourceError, match=message):
        place(tmp_path / where).listing()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("", "empty"),
        ("ftp://127.0.0.1/a.csv", r"http\(s\), s3, postgresql or delta address"),
        ("postgresql://127.0.0.1/shop", "names no table"),
        ("http://127.0.0.1/{year}.csv", "Use {year} and {month}"),
        ("http://127.0.0.1/{year}-{month}-{hour}.csv", "no other field"),
        ("http://127.0.0.1:port/a.csv", "not a valid address"),
        ("http:///a.csv", "not a valid address"),
    ],
)
def test_a_place_that_cannot_be_one_is_refused(place, where, message):
    with pytest.raises(SourceError, match=message):
        place(where).listing()


def test_a_month_twice_is_listed_with_its_message(place, tmp_path):
    write(tmp_path, "o_2024-01.csv", "o_2024-01.parquet", "o_2024-02.csv")
    listing = place(tmp_path).listing()
    assert len(listing.files) == 3
    assert list(listing.conflicts) == ["o_2024-01.csv", "o_2024-01.parquet"]


def test_due_and_deadline():
    assert CONTRACT.source.due(date(2024, 1, 31)) == date(2024, 3, 31)
    assert CONTRACT.source.deadline(date(2024, 1, 31)) == date(2024, 5, 15)
    assert Source(grace_days=10**9).deadline(JAN_15) == date.max


@pytest.mark.parametrize("fields", ["{year}-{month}", "YYYY-MM"])
def test_a_month_is_fetched_once_and_the_whole_cache_is_listed(place, server, fields):
    remote = place(f"{server.url}/o_{fields}.csv")
    assert remote.is_remote
    assert names(remote.listing()) == []
    assert names(remote.listing([FEB_1])) == ["o_2024-02.csv"]
    listing = remote.listing([JAN_15, JAN_16])
    assert [(file.month, file.path.read_bytes()) for file in listing.files] == [
        (date(2024, 1, 1), CSV),
        (FEB_1, CSV),
    ]
    assert remote.listing() == remote.listing([JAN_15], download=False) == listing
    assert server.statuses == [200, 200]
    assert remote.listing([JAN_15]) == listing
    assert server.statuses == [200, 200, 304]


@pytest.mark.parametrize(
    ("pattern", "asked", "name"),
    [
        ("/o_YYYYMMDD.csv", "/o_20240115.csv", "o_20240115.csv"),
        ("/{year}/{month}/{day}.csv", "/2024/01/15.csv", "2024-01-15/15.csv"),
        ("/o.csv?on={year}-{month}-{day}", "/o.csv?on=2024-01-15", "2024-01-15/o.csv"),
    ],
)
def test_daily_files_have_their_day_and_a_name_of_their_own(place, server, pattern, asked, name):
    server.script.append(Reply(body=CSV))
    listing = place(server.url + pattern).listing([JAN_15, JAN_16])
    assert server.requests[0].path == asked
    assert [(file.name, file.day) for file in listing.files] == [(name, JAN_15)]
    assert list(listing.unavailable) == [JAN_16]


@pytest.mark.parametrize("status", [403, 404])
def test_a_missing_file_is_waited_for_until_its_deadline(place, server, status):
    server.missing_status = status
    last_in_time = CONTRACT.now().date() - timedelta(105)
    late = last_in_time - timedelta(1)
    found = place(server.url + "/YYYY-MM-DD.csv").listing([late, last_in_time]).unavailable
    assert found[last_in_time].waiting
    assert "not published yet" in found[last_in_time].message
    assert not found[late].waiting
    assert f"{server.url}/{late}.csv: the server answered {status}" in found[late].message


def test_a_future_month_is_not_asked_for(place, server):
    day = CONTRACT.now().date() + timedelta(40)
    assert place(server.pattern).listing([day]).unavailable[day].waiting
    assert server.requests == []


def test_a_server_error_is_an_error_however_recent_the_month(place, server):
    server.missing_status = 500
    today = CONTRACT.now().date()
    assert not place(server.pattern).listing([today]).unavailable[today].waiting


@pytest.mark.parametrize("how", ["stopped", "switched off", "withdrawn"])
def test_the_cache_serves_when_the_server_does_not(place, server, monkeypatch, how):
    before = place(server.pattern).listing([JAN_15])
    server.files.clear()
    if how == "stopped":
        server.stop()
    elif how == "switched off":
        monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
    listing = place(server.pattern).listing([JAN_15, FEB_1])
    assert listing.files == before.files
    assert "using the copy of" in listing.notes[0]
    assert list(listing.unavailable) == [FEB_1]
    assert f"{server.url}/o_2024-02.csv" in listing.unavailable[FEB_1].message


def test_a_server_that_keeps_refusing_is_not_asked_for_each_month(place, server):
    server.missing_status = 429
    days = [date(2023, month, 1) for month in range(1, 13)]
    assert list(place(server.pattern).listing(days).unavailable) == days
    assert server.statuses == [429, 429]


def test_secrets_are_sent_but_never_shown_or_stored(place, server, tmp_path):
    remote = place(server.pattern.replace("://", "://me:hunter2@") + "?token=sesame")
    said = repr(remote.listing([JAN_15, date(2020, 1, 1)]))
    assert server.requests[0].path.endswith("?token=sesame")
    assert server.requests[0].headers["Authorization"].startswith("Basic ")
    server.stop()
    said += repr(remote.listing([JAN_15, FEB_1])) + repr(remote.listing([FEB_1], download=False))
    said += "".join(f"{path}{path.read_bytes()}" for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter2" not in said
    assert "sesame" not in said


def test_one_address_is_fetched_when_absent_and_revalidated_when_days_are_given(place, server):
    remote = place(server.url + "/o_2024-01.csv")
    assert remote.listing(download=False).files == []
    assert [(file.name, file.month) for file in remote.listing().files] == [
        ("o_2024-01.csv", date(2024, 1, 1))
    ]
    assert remote.listing() == remote.listing([JAN_15])
    assert server.statuses == [200, 304]


def test_one_address_that_is_not_there_is_an_error(place, server):
    remote = place(server.url + "/other.csv")
    assert not remote.listing([JAN_15]).unavailable[JAN_15].waiting
    with pytest.raises(SourceError, match=r"/other\.csv: the server answered 404"):
        remote.listing()

import pytest

from cityflow_dq.contract import Contract
from cityflow_dq.errors import SourceError
from cityflow_dq.source.place import open_lookup
from cityflow_dq.source.rows import Part
from cityflow_dq_tests.http_server import serve

CSV = b"id\n1\n"


def contract(source=None, **lookup):
    shops = {"columns": {"id": "integer"}, **lookup}
    return Contract.model_validate(
        {
            "name": "orders",
            "columns": {"id": "integer"},
            "source": {"place": source},
            "lookups": {"shops": shops},
        }
    )


def find_lookup(*arguments, **options):
    return open_lookup(*arguments, **options).parts


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(CSV)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "cache"


@pytest.fixture
def server(monkeypatch):
    with serve(monkeypatch) as running:
        running.files["/misc/shops.csv"] = CSV
        yield running


def test_given_comes_before_beside_before_the_contracts_place(tmp_path, cache):
    write(tmp_path, "given.csv", "in/shops.csv", "declared.csv")
    declared = contract(place=str(tmp_path / "declared.csv"))

    def found(given, source):
        return [file.name for file in find_lookup("shops", declared, given, source, cache)]

    assert found(str(tmp_path / "given.csv"), str(tmp_path / "in")) == ["given.csv"]
    assert found(None, str(tmp_path / "in")) == ["shops.csv"]
    assert found(None, str(tmp_path)) == found(None, None) == ["declared.csv"]


@pytest.mark.parametrize("source", ["in[1]", "in[1]/o.csv", "in[1]/*.csv"])
@pytest.mark.parametrize(("file", "name"), [(None, "shops.parquet"), ("list.csv", "LIST.csv")])
def test_it_is_found_beside_any_kind_of_source(tmp_path, source, file, name):
    write(tmp_path / "in[1]", "o.csv", name)
    found = find_lookup("shops", contract(file=file), None, str(tmp_path / source), None)
    assert found == [Part(name, tmp_path / "in[1]" / name)]


def test_a_folder_is_one_table_whose_files_have_no_month(tmp_path, cache):
    names = ["day=2024-01-01/data.parquet", "day=2024-01-02/data.parquet"]
    write(tmp_path / "other/clean", *names)
    found = find_lookup("shops", contract(), str(tmp_path / "other/clean"), None, cache)
    assert found == [Part(name, tmp_path / "other/clean" / name) for name in names]


@pytest.mark.parametrize(
    ("given", "cause"),
    [(None, r"no shops\.csv or shops\.parquet beside"), ("typo.csv", "does not exist"), ("twice", "double")],
)
def test_a_lookup_that_is_not_to_be_had_names_the_cause_and_the_option(tmp_path, cache, given, cause):
    write(tmp_path, "o.csv", "twice/s.csv", "twice/s.parquet")
    with pytest.raises(SourceError, match=f"{cause}.*--lookup shops=PLACE.*CITYFLOW_LOOKUP=shops=PLACE"):
        find_lookup("shops", contract(), given and str(tmp_path / given), str(tmp_path), cache)


def test_a_wrong_given_place_does_not_fall_back(tmp_path, cache):
    write(tmp_path, "shops.csv")
    with pytest.raises(SourceError, match=r"typo\.csv"):
        find_lookup("shops", contract(), str(tmp_path / "typo.csv"), str(tmp_path), cache)


def test_an_address_is_downloaded_revalidated_and_kept_for_offline_use(server, cache):
    source = server.url + "/trips/YYYY-MM.csv"
    declared = contract(source, place=server.url + "/misc/shops.csv")
    seen = []
    found = find_lookup("shops", declared, None, source, cache, on_progress=lambda *call: seen.append(call))
    assert found[0].path.read_bytes() == CSV
    assert seen[-1] == ("shops.csv", len(CSV), len(CSV))
    assert find_lookup("shops", declared, None, source, cache) == found
    assert find_lookup("shops", declared, None, source, cache, download=False) == found
    assert server.statuses == [200, 304]
    server.stop()
    assert find_lookup("shops", declared, None, source, cache) == found


def test_it_is_found_beside_a_remote_source(server, cache):
    found = find_lookup("shops", contract(), None, server.url + "/misc/{year}/{month}.csv?key=1", cache)
    assert found[0].path.read_bytes() == CSV
    assert [request.path for request in server.requests] == ["/misc/shops.csv?key=1"]


@pytest.mark.parametrize("has_cache", [True, False])
def test_without_leave_to_download_nothing_is_sent_or_written(server, cache, has_cache):
    url = server.url + "/misc/shops.csv"
    with pytest.raises(SourceError, match=r"downloads nothing.*--lookup shops=PLACE"):
        find_lookup(
            "shops", contract(place=url), None, url, cache if has_cache else None, download=not has_cache
        )
    assert server.requests == []
    assert not cache.exists()


def test_a_failed_download_gives_the_address(server, cache):
    with pytest.raises(SourceError, match=r"/gone\.csv: the server answered 404.*--lookup shops=PLACE"):
        find_lookup("shops", contract(), server.url + "/gone.csv?token=x", None, cache)

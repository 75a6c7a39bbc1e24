"""`erase` leaves no byte of a person in a home, and she stays out."""

import csv
import json
import shutil
from itertools import count
from pathlib import Path

import pytest

from cityflow_dq.actions.erase import erase
from cityflow_dq.actions.release import release
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.errors import StoreError, UsageError
from cityflow_dq.pipeline import erasure
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq_tests.http_server import serve
from cityflow_dq_tests.people import CONTRACT, HERS, MAIL, NAME, OTHERS, People, hers, holders, visit
from cityflow_dq_tests.release.make_home import rows_of
from cityflow_dq_tests.safety.killing import was_killed
from cityflow_dq_tests.sales import ONE, THREE, TWO
from cityflow_dq_tests.trips import shared_project, statuses, write_csv

LATE = visit(ONE, 5)


def build(people):
    for late in ([], [LATE]):
        people.file = people.write([*OTHERS, *HERS, *late])
        people.run()


people = shared_project(build, People)
PUBLISHED = dict.fromkeys(("03", "04", "05"), "published")


@pytest.mark.slow
def test_nothing_of_her_is_left_and_the_rest_is_as_it_was(people):
    others = people.sql(f"FROM clean_sales WHERE name != '{NAME}' ORDER BY ALL")
    assert people.cli("report").exit_code == 0
    assert {key.split("/")[0] for key in holders(people.home)} >= {
        "builds",
        "data",
        "profiles",
        "reports",
        "state",
    }
    said = people.erase()
    assert holders(people.home) == []
    assert "Erased 16 rows and 1 stray, from 4 builds" in said
    assert "the source" in said and "backups" in said and "Dagster" in said
    assert people.sql("FROM clean_sales ORDER BY ALL") == others
    assert people.sql("SELECT sum(sold), sum(total) FROM takings") == [(9, 9)]
    assert people.sql("SELECT total_rows, rows_passed, erased_rows FROM days") == [
        (6, 5, 13),
        (4, 4, 2),
        (0, 0, 1),
    ]
    assert people.sql("SELECT erased_by, reason, column_name, finished FROM erasures") == [
        ("ann", "(hidden) asked", "name", True)
    ]
    reports = people.status()
    assert statuses(reports) == PUBLISHED
    assert reports[ONE].totals == {"sold": 5, "total": 5}
    assert [row["name"] for row in reports[ONE].result("positive").sample] == ["Person 4"]


FIGURES = """  highest: {kind: max, column: amount, max: 100, warn_above: 0}
  highest_ever: {kind: max, column: amount, max: 100, warn_above: 0, scope: dataset}
  by_id: {kind: volume, by: id}
  usual: {kind: summary_measures, summary: takings}
summaries:
  takings: {measures: {total: {function: sum, column: amount}, top: {function: max, column: amount}}}
"""
HER_NUMBERS = ("987654.25", "987,654.25", '"424242"')


@pytest.fixture
def spender(tmp_path):
    """She is alone on one day, so that its sums are her amount too."""
    people = People(tmp_path, base=CONTRACT.partition("summaries:")[0] + FIGURES)
    people.write([hers(ONE, 1, id=424242, amount=987654.25), visit(TWO, 2)])
    people.run()
    assert people.status()[TWO].result("highest_ever").value == 987654.25
    assert holders(people.home / "log", *HER_NUMBERS) == []
    return people


@pytest.mark.slow
def test_her_numbers_go_from_every_figure(spender):
    assert spender.sql("SELECT message FROM incidents WHERE name = 'highest'") == [
        ("the maximum of amount is (hidden); expected at most 100",)
    ]
    spender.erase()
    assert holders(spender.home, *HER_NUMBERS) == []
    assert spender.status()[TWO].result("highest").value == 1


@pytest.mark.slow
def test_a_column_that_is_marked_late_leaves_its_figures_only_in_the_tables(spender):
    spender.base = spender.base.replace("amount: number", "amount: {type: number, sensitive: true}")
    spender.base = spender.base.replace("id: integer", "id: {type: integer, sensitive: true}")
    spender.extend()
    spender.run()
    assert {Path(key).suffix for key in holders(spender.home, *HER_NUMBERS)} == {".parquet"}


@pytest.mark.slow
def test_a_sensitive_segment_has_an_alias_that_only_its_home_knows_and_that_goes_with_her(tmp_path):
    aliases = []
    for name in ("one", "other"):
        people = People(
            tmp_path / name, CONTRACT.replace("mail: text", "mail: {type: text, sensitive: true}")
        )
        people.write([hers(ONE, 1), hers(TWO, 2)])
        first, second = (list(report.observations["visits"]) for report in people.run().values())
        assert first == second
        aliases += first
    assert len(set(aliases)) == 2
    assert holders(people.home, aliases[1]) and not holders(people.home / "log", aliases[1])
    people.erase()
    assert holders(people.home, aliases[1]) == []


def test_a_dry_run_changes_nothing(people):
    before = {path: path.read_bytes() for path in people.home.rglob("*.*") if ".work" not in path.parts}
    said = json.loads(people.erase("--dry-run", "--json"))
    assert (said["rows"], said["strays"], said["partitions"]) == (16, 1, [ONE, TWO, THREE])
    assert before == {
        path: path.read_bytes() for path in people.home.rglob("*.*") if ".work" not in path.parts
    }


@pytest.mark.slow
def test_she_stays_out_and_is_counted_whether_or_not_the_source_keeps_her(people):
    people.erase()
    people.write([*OTHERS, *HERS, LATE, hers(TWO, 30)])
    with people.file.open("a") as file:
        file.write(f"31,{TWO} 11:00:00,{NAME},{MAIL},1,too,many\n")
    reports = people.run(force=True)
    assert statuses(reports) == PUBLISHED
    assert "6 raw + 13 erased" in reports[ONE].result("file_reconciles").message
    assert holders(people.home) == []
    people.file.unlink()
    people.extend("min_pass_rate: 0.6")  # built from the stored rows
    assert people.run()[ONE].erased_rows == 13
    people.write([*OTHERS, LATE])
    assert [each.status for each in people.run(ONE, TWO).values()] == ["published"] * 2


@pytest.mark.slow
def test_a_download_that_still_has_her_does_not_outlast_its_run(tmp_path, monkeypatch):
    people = People(tmp_path)
    with serve(monkeypatch) as server:
        server.files["/2025-03.csv"] = people.write([visit(ONE, 1), hers(ONE, 2)]).read_bytes()
        people.source = f"{server.url}/{{year}}-{{month}}.csv"
        people.run(ONE)
        people.erase()
        assert people.run(ONE, force=True)[ONE].erased_rows == 1
        assert (holders(people.home), statuses(people.status())) == ([], {"03": "published"})
        server.files["/2025-03.csv"] = b"id,at,name,mail,amount\n1,2025-03-03 10:01:00,Bo,b@x,1\n"
        people.run(ONE)
        assert holders(people.home / "cache", "b@x")


@pytest.mark.slow
def test_a_hold_outlasts_it_and_any_build_can_still_be_put_in_service(people):
    roll_back(people.dataset, ONE, "late", "ann")
    people.erase()
    assert people.run()[ONE].rollback
    assert people.count(f"clean_sales WHERE day = '{ONE}'") == 4
    release(people.dataset, ONE, "right after all", "ann")
    assert people.count(f"clean_sales WHERE day = '{ONE}'") == 5
    roll_back(people.dataset, ONE, "late", "ann")
    assert holders(people.home) == []


@pytest.mark.slow
def test_pruned_builds_and_decisions_lose_her_too(people, tmp_path):
    people.extend("keep_builds: 1")
    people.cli("review", "export", "--out", sheet := tmp_path / "sheet.csv")
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    write_csv(sheet, [row | {"decision": "correct", "amount": 3} for row in rows])
    done = people.cli("review", "apply", sheet, "--reason", f"{MAIL} rang")
    assert done.exit_code == 0, done.output
    assert any(key.startswith("decisions/") for key in holders(people.home))
    people.erase()
    assert holders(people.home) == []
    assert people.sql("SELECT source_row, reason FROM decisions") == [(9, "(hidden) rang")]
    assert statuses(people.status()) == PUBLISHED


def test_only_the_exact_value_goes_and_near_ones_are_named(people):
    dataset = people.dataset
    assert [erase(dataset, "ID", each, "asked", "ann", dry_run=True).rows for each in ("010", "10.4")] == [
        1,
        0,
    ]
    near = erase(dataset, "name", NAME.upper(), "asked", "ann", dry_run=True)
    assert (near.rows, "16 other rows, in other capitals" in near.notes[0]) == (0, True)
    for column, value, message in [("nmae", NAME, "did you mean"), ("name", " ", "empty")]:
        with pytest.raises(UsageError, match=f"(?i){message}"):
            erase(dataset, column, value, "asked", "ann")


@pytest.mark.slow
def test_it_follows_a_column_that_is_renamed_or_widened(people):
    erase(people.dataset, "id", "22", "asked", "ann")
    people.base = people.base.replace("id: integer", "number: {type: number, aliases: [id]}")
    people.extend()
    assert people.run(force=True)[ONE].erased_rows == 1


@pytest.mark.slow
def test_damaged_files_that_cannot_be_searched_are_deleted(people):
    for pattern in (
        "data/stray_sales/*",
        f"data/raw_sales/day={TWO}/*",
        f"builds/day={TWO}/*/raw_sales.parquet",
    ):
        next(people.home.glob(pattern)).write_text(NAME)
    assert "1 damaged table" in people.erase()
    assert holders(people.home) == []
    assert people.run()[TWO].status == "published"


@pytest.mark.slow
def test_a_run_that_began_before_it_commits_nothing(people):
    with Run(people.dataset) as run, connect() as con:
        plans = run.plan(con, force=True)
        people.erase()
        with pytest.raises(StoreError, match="erased during this run"):
            list(run.execute(con, plans))
    assert holders(people.home) == []


@pytest.mark.slow
def test_a_home_in_a_bucket(people, to_bucket, tmp_path):
    people.home = to_bucket(people.home)
    people.erase()
    assert statuses(people.run(force=True)) == PUBLISHED
    store = people.dataset.home.store
    for key in (key for folder in store.folders() for key in store.keys(folder)):
        (tmp_path / key.replace("/", " ")).write_bytes(store.get(key))
    assert (holders(tmp_path), people.count("clean_sales")) == ([], 9)


@pytest.mark.slow
@pytest.mark.parametrize("retention", ["", "retain_days: 30"])
def test_a_delta_destination_loses_her_and_its_old_versions(people, tmp_path, retention):
    deltalake = pytest.importorskip("deltalake")
    people.extend(retention)
    assert people.cli("run", "--publish-to", f"delta://{tmp_path}").exit_code == 0
    assert holders(tmp_path)
    people.erase()
    assert holders(tmp_path) == holders(people.home) == []
    assert deltalake.DeltaTable(tmp_path / "clean_sales").scan().read_all().num_rows == 9


@pytest.mark.slow
def test_the_next_run_finishes_it_after_a_kill_at_any_point(tmp_path):
    people = People(tmp_path)
    people.write([visit(ONE, 1), hers(ONE, 2), hers(ONE, 3, amount=-1), hers("2009-01-01", 4)])
    people.run()
    kept = shutil.copytree(people.home, tmp_path / "kept")
    for boundary in count(1):
        shutil.rmtree(people.home)
        shutil.copytree(kept, people.home)
        killed = was_killed(people.home, boundary, people.cli, "erase", "name", NAME, "--reason", "asked")
        assert set(statuses(people.run()).values()) == {"unchanged"}
        if people.count("erasures"):
            assert (holders(people.home), people.count("clean_sales")) == ([], 1), boundary
        if not killed:
            break
    assert boundary > 20


@pytest.mark.slow
@pytest.mark.parametrize("format_", [1, 2])
def test_a_home_of_an_earlier_format(tmp_path, format_):
    shutil.unpack_archive(Path(__file__).parent.parent / f"release/format_{format_}.zip", tmp_path)
    home, texts = tmp_path / "home", ("2024-01-02 08:04", "2024-01-02T08:04", "2024, 1, 2, 8, 4)")
    assert "data/raw_trips/day=2024-01-02/data.parquet" in holders(home, *texts)
    before = len(rows_of(home, "raw_trips"))
    assert erase(open_dataset(home), "tpep_pickup_datetime", "2024-01-02 08:04", "asked", "ann").rows == 1
    assert holders(home, *texts) == ["source/yellow_tripdata_2024-01.csv"]
    assert len(rows_of(home, "raw_trips")) == before - 1
    assert [row["status"] for row in rows_of(home, "days")] == ["published", "blocked", "published"]


@pytest.mark.slow
def test_a_profile_that_another_run_caches_meanwhile_goes_too(people, monkeypatch):
    erase_strays = erasure._erase_strays

    def with_another_run(home, *others):
        History(home, people.dataset.contract)._profile_again(home.state().partitions[ONE].current)
        assert holders(home.cache)
        erase_strays(home, *others)

    monkeypatch.setattr(erasure, "_erase_strays", with_another_run)
    people.erase()
    assert holders(people.home) == []

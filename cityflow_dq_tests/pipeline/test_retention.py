"""`retain_days`: old partitions lose their rows and evidence, and keep their results."""

from datetime import UTC, datetime, timedelta

import pytest

from cityflow_dq.actions.erase import erase
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.retention import expire
from cityflow_dq.pipeline.sensitive import hide_sensitive
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.store.workspace import Workspace
from cityflow_dq_tests.http_server import serve
from cityflow_dq_tests.people import CONTRACT, HERS, MAIL, OTHERS, People, hers, holders, visit
from cityflow_dq_tests.sales import ONE, THREE, TWO
from cityflow_dq_tests.trips import cli, shared_project

RECENT = str(datetime.now(UTC).date() - timedelta(2))
EXPIRED = dict.fromkeys((ONE, TWO, THREE), "expired")
RESULTS = "SELECT day, name, status, failing_rows FROM check_results ORDER BY ALL"


def build(people):
    people.extend("retain_days: 30")
    people.write([*OTHERS, *HERS])
    people.write([visit(RECENT, 1)], f"sales_{RECENT}.csv")
    people.run()


people = shared_project(build, People)


def expire_now(people, *undelivered):
    with Workspace((dataset := people.dataset).home) as workspace:
        return expire(dataset, workspace, undelivered)


def statuses(reports):
    return {key: report.status for key, report in reports.items()}


@pytest.mark.slow
def test_the_rows_and_evidence_go_and_the_results_stay(people):
    results = people.sql(RESULTS)
    assert expire_now(people) == [f"Expired by retain_days, with their results kept: {ONE} to {THREE}."]
    assert holders(people.home) == holders(people.home, "Person 2") == []
    assert (people.sql(RESULTS), people.count("raw_sales")) == (results, 1)
    assert statuses(people.status()) == EXPIRED | {RECENT: "published"}
    assert people.sql("SELECT status, total_rows FROM days LIMIT 1") == [("expired", 18)]
    assert dataset_status(people.dataset).freshness.status != "not_evaluated"
    assert expire_now(people) == []


@pytest.mark.parametrize("way", ["expiry", "sensitive"])
def test_a_profile_that_was_made_again_goes_too(people, way):
    home = people.dataset.home
    history = History(home, people.dataset.contract)
    history._profile_again(home.state().partitions[ONE].current)
    assert holders(home.cache, "Person 2")
    if way == "expiry":
        expire_now(people)
    else:
        people.contract.write_text(
            people.contract.read_text().replace("name: text", "name: {type: text, sensitive: true}")
        )
        with Workspace(home) as workspace:
            hide_sensitive(people.dataset, workspace)
    assert holders(home.cache, "Person 2") == []


def test_only_force_builds_an_expired_partition_again(people):
    expire_now(people)
    people.write([*OTHERS, visit(ONE, 5)])
    assert statuses(people.run()) == EXPIRED | {RECENT: "unchanged"}
    with pytest.raises(UsageError):
        roll_back(people.dataset, ONE, "why not", "ann", withdraw=True)
    assert people.run(ONE, force=True)[ONE].status == "published"
    assert (expire_now(people), people.count("raw_sales")) == ([], 7)


def test_a_partition_waits_for_its_destination(people):
    expire_now(people, TWO)
    assert people.status()[TWO].status == "published"


@pytest.mark.slow
@pytest.mark.parametrize("key", ["column: mail", "columns: [mail, id], where: amount > 0"])
def test_a_key_of_an_expired_partition_cannot_be_repeated(tmp_path, key):
    people = People(
        tmp_path, CONTRACT.replace("checks:", f"checks:\n  once: {{kind: unique, {key}, scope: dataset}}")
    )
    people.extend("retain_days: 30")
    people.write([visit(ONE, 1), hers(TWO, 2)])
    people.run()
    expire_now(people)
    assert holders(people.home) == []
    people.write([hers(RECENT, 2), visit(RECENT, 3)], f"sales_{RECENT}.csv")
    repeated = people.run(RECENT)[RECENT].result("once")
    assert (repeated.status, repeated.failing_rows) == ("fail", 1)
    assert f"already published on {TWO}" in repeated.message
    assert people.run(TWO, force=True)[TWO].status == "published"  # its own keys are no repeat
    erase(people.dataset, "mail", MAIL, "asked", "ann")
    assert people.count(f"read_parquet('{people.home}/expired_keys/*/*')") == 1


def test_a_key_that_is_declared_after_partitions_expired_says_what_it_cannot_see(people):
    expire_now(people)
    people.base = CONTRACT.replace("checks:", "checks:\n  once: {kind: unique, column: id, scope: dataset}")
    people.extend("retain_days: 30")
    assert "the keys of 3 expired days are not known" in people.run(RECENT)[RECENT].result("once").message


@pytest.mark.slow
@pytest.mark.parametrize("address", ["{year}-{month}.csv", "2025-03.csv"])
def test_a_download_goes_when_all_its_rows_have_expired(tmp_path, monkeypatch, address):
    people = People(tmp_path)
    people.extend("retain_days: 30")
    with serve(monkeypatch) as server:
        server.files["/2025-03.csv"] = people.write([*OTHERS, *HERS]).read_bytes()
        people.source = f"{server.url}/{address}"
        people.ran(ONE)
        assert holders(people.home / "cache")  # its other days are still to be built
        for days in ([ONE, THREE], [ONE], []):
            assert people.cli("run", *days).exit_code == 0
            assert holders(people.home) == []
        assert statuses(people.status()) == EXPIRED
        assert people.ran(ONE, "--force")[ONE].status == "published"


@pytest.mark.slow
def test_a_run_expires_them_and_every_command_knows(people):
    for command in (
        ["run"],
        ["run"],
        ["run", ONE],
        ["status"],
        ["explain", ONE],
        ["report"],
        ["backtest", people.contract],
    ):
        done = cli(*command, "--home", people.home)
        assert done.exit_code == 0, done.output
    assert [each["status"] for each in people.json("run", ONE)["days"]] == ["expired"]
    assert holders(people.home) == []

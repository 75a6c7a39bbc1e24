"""`review apply` in real processes, killed and racing."""

import shutil
import signal

import pytest

from cityflow_dq_tests.review.sheets import Shop
from cityflow_dq_tests.safety import killing

pytestmark = pytest.mark.slow
BEFORE = {1: 10, 5: 10}
AFTER = BEFORE | {2: 500.5, 3: 1, 6: 600}


def start(shop, sheet, boundary=None):
    return killing.start(shop.home, boundary, shop.cli, "review", "apply", sheet, "--reason", "asked")


def test_a_kill_stores_all_decisions_or_none_and_the_same_command_finishes(shop, tmp_path_factory):
    """At each step of storing the decisions, then at every fourth of the rebuilding."""
    sheet, logged = shop.fill(n2="accept", n3={"amount": 1}, n6="accept"), set()
    for boundary in (1, 2, 3, *range(4, 200, 4)):
        copy = Shop(
            shutil.copytree(shop.root, tmp_path_factory.mktemp("killed"), symlinks=True, dirs_exist_ok=True)
        )
        (process := start(copy, sheet, boundary)).join()
        assert process.exitcode in (0, -signal.SIGKILL)
        copy.status()
        logged.add(len(copy.log()))
        assert BEFORE.items() <= copy.clean().items() <= AFTER.items()
        assert (2 in copy.clean()) == (3 in copy.clean())
        assert copy.count("clean_orders") + copy.count("quarantine_orders") == 6
        assert copy.cli("review", "apply", sheet, "--reason", "asked").exit_code == 0
        assert (copy.clean(), len(copy.log())) == (AFTER, 3)
        if process.exitcode == 0:
            break
    assert (logged, boundary > 12) == ({0, 3}, True)


def test_reviewers_who_race_on_one_day_all_take_effect(shop):
    lines = shop.export()
    decisions = [{"n2": "accept"}, {"n3": {"amount": 1}}, {"n6": "accept", "n2": "accept"}]
    sheets = [shop.fill(lines, shop.root / f"{n}.csv", **each) for n, each in enumerate(decisions)]
    racing = [start(shop, sheet) for sheet in sheets]
    for process in racing:
        process.join()
    assert [process.exitcode for process in racing] == [0] * 3
    assert (shop.clean(), len(shop.log())) == (AFTER, 3)
    assert not any(report.stale for report in shop.status().values())

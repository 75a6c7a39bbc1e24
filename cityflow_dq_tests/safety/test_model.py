"""After any sequence of deliveries, reviews, rollbacks, releases and kills, a run agrees with a simple model."""

import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from cityflow_dq.actions.release import release
from cityflow_dq.actions.review import apply
from cityflow_dq.actions.review.propose import propose_file
from cityflow_dq.actions.review.sheet import exported_lines
from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.errors import UsageError
from cityflow_dq.store.home import Home
from cityflow_dq_tests.safety.killing import SOAK_KILLS, was_killed
from cityflow_dq_tests.sales import ONE, TWO, Sales
from cityflow_dq_tests.trips import write_csv

DAYS = st.sampled_from([ONE, TWO])
AMOUNTS = st.lists(st.sampled_from([1, 2, 15, 25]), min_size=1, max_size=3)


@dataclass(frozen=True)
class Build:
    rows: tuple  # of (id, amount); an id is never used twice
    clean: tuple
    previous: "Build | None"

    @property
    def passed(self):
        return 2 * len(self.clean) >= len(self.rows)


@dataclass
class ModelDay:
    rows: tuple = ()  # the last that were delivered
    has_file: bool = False
    accepted: frozenset = frozenset()
    inputs: tuple | None = None  # for which it is current
    current: Build | None = None
    newest: Build | None = None
    served: Build | None = None
    rolled_back: bool = False
    distrusted: list = field(default_factory=list)

    def run(self, limit):
        inputs = self.rows, limit, self.accepted
        if inputs == self.inputs or not (self.has_file or self.newest.rows == self.rows):
            return
        clean = tuple(row for row in self.rows if row[1] <= limit or row in self.accepted)
        self.inputs, self.newest = inputs, Build(self.rows, clean, self.current)
        if not self.rolled_back:
            self.current = self.newest
            self.served = self.newest if self.newest.passed else self.served

    def previous(self):
        shunned = list(self.distrusted)
        if self.served and not self.current.passed and self.served.rows == self.current.rows:
            shunned.append(self.served)
        build = self.current.previous
        while build and not (build.passed and all(build is not each for each in shunned)):
            build = build.previous
        return build


class Shop(RuleBasedStateMachine):
    def __init__(self, place):
        super().__init__()
        self.shop, self.ids = Sales(Path(tempfile.mkdtemp())), count()
        self.shop.home = place(self.shop.home)
        self.days = {ONE: ModelDay(), TWO: ModelDay()}

    @initialize(first=AMOUNTS, second=AMOUNTS)
    def begin(self, first, second):
        self.edit_contract(20)
        self.deliver(ONE, [1, *first])
        self.deliver(TWO, second)
        self.run()

    @rule(when=DAYS, amounts=AMOUNTS)
    def deliver(self, when, amounts):
        model = self.days[when]
        model.rows, model.has_file = tuple((next(self.ids), amount) for amount in amounts), True
        self.shop.write(
            [{"id": n, "at": when, "amount": amount} for n, amount in model.rows], f"s_{when}.csv"
        )

    @rule()
    def archive(self):
        model = self.days[TWO]
        if model.has_file and model.inputs[0] == model.rows:
            (self.shop.source / f"s_{TWO}.csv").unlink()
            model.has_file = False

    @rule(limit=st.sampled_from([10, 20, 30]))
    def edit_contract(self, limit):
        self.limit = limit
        self.shop.extend(
            f"keep_builds: 99\nchecks:\n  small: {{expect: amount <= {limit}, quarantine: true}}"
        )

    @rule(when=DAYS)
    def accept_a_row(self, when):
        model, dataset = self.days[when], self.shop.dataset
        self.run()
        if model.rolled_back:
            return
        header, *lines = exported_lines(dataset, [when], None, with_decided=False)
        for line in lines[:1]:
            row = dict(zip(header, line, strict=True)) | {"decision": "accept"}
            apply.store(
                dataset, propose_file(dataset, write_csv(self.shop.root / "r.csv", [row])), "tests", "A test."
            )
            model.accepted |= {(int(row["id"]), float(row["amount"]))}

    @rule(when=DAYS, withdraw=st.booleans())
    def roll_back(self, when, withdraw):
        model = self.days[when]
        target = model.served if withdraw else model.previous()
        if target is None:
            with pytest.raises(UsageError):
                roll_back(self.shop.dataset, when, "A test.", "tests", withdraw=withdraw)
            return
        roll_back(self.shop.dataset, when, "A test.", "tests", withdraw=withdraw)
        model.distrusted.append(model.current)
        model.rolled_back = True
        model.current, model.served = (model.current, None) if withdraw else (target, target)

    @rule(when=DAYS)
    def release(self, when):
        model = self.days[when]
        if model.rolled_back:
            model.run(self.limit)
        if not (model.rolled_back and model.newest.passed):
            with pytest.raises(UsageError):
                release(self.shop.dataset, when, "A test.", "tests")
            return
        release(self.shop.dataset, when, "A test.", "tests")
        model.distrusted = [build for build in model.distrusted if build is not model.newest]
        model.current, model.served, model.rolled_back = model.newest, model.newest, False

    @rule(boundary=st.integers(1, 30))
    def kill_a_run(self, boundary):
        before = self.pointers()
        was_killed(self.shop.home, boundary, self.shop.run)
        for when, _ in self.pointers() - before:
            self.days[str(when)].run(self.limit)

    def pointers(self):
        self.shop.status()  # which finishes what a kill left
        return set(self.shop.sql("SELECT day, build_id FROM builds"))

    @rule()
    def run(self):
        self.shop.run()
        for model in self.days.values():
            model.run(self.limit)
        clean = sorted(row for each in self.days.values() if each.served for row in each.served.clean)
        raw = sorted(row for each in self.days.values() for row in each.current.rows)
        assert self.shop.sql("SELECT id, amount FROM clean_sales ORDER BY id") == clean
        for stored in Home(self.shop.home).state().among(None):
            model = self.days[stored.partition]
            assert bool(stored.hold) == model.rolled_back
            assert bool(stored.waiting) <= (model.rolled_back and model.newest is not model.current)
        assert self.shop.sql("SELECT id, amount FROM raw_sales ORDER BY id") == raw
        assert self.shop.sql("SELECT coalesce(sum(total), 0) FROM takings") == [
            (sum(row[1] for row in clean),)
        ]

    def teardown(self):
        if self.days[ONE].current:
            self.run()
        shutil.rmtree(self.shop.root)


@pytest.mark.slow
@pytest.mark.parametrize("withdraw", [False, True])
def test_a_hold_outlasts_new_rows_and_kills_until_its_release(either_home, withdraw):
    """The few random sequences of the next test may not come by this one."""
    shop = Shop(either_home)
    shop.begin([2], [1])
    shop.deliver(ONE, [1, 15])
    shop.run()
    shop.roll_back(ONE, withdraw)
    shop.deliver(ONE, [2, 2, 25])
    shop.kill_a_run(5)
    shop.run()
    assert shop.days[ONE].rolled_back
    shop.release(ONE)
    assert not shop.days[ONE].rolled_back
    shop.teardown()


@pytest.mark.slow
def test_a_final_run_equals_the_model(either_home):
    few = settings(
        max_examples=SOAK_KILLS // 5 or 3,
        stateful_step_count=14,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Shop(either_home), settings=few)

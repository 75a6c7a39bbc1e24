import pickle
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from pydantic import ValidationError

from cityflow_dq import load_contract, validate
from cityflow_dq.checks import Range
from cityflow_dq.checks.base import KINDS
from cityflow_dq.checks.values import ColumnCheck
from cityflow_dq.contract import Waiver
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.contract.typed_contract import ORDERS

AS_YAML = """
    name: orders
    columns: {id: integer, amount: number}
    checks:
      one_each: {kind: unique, column: id, quarantine: true}
      bounded: {kind: range, column: amount, min: 0, max: 10, repair: clamp}
      either: {kind: any, of: {none: {kind: is_null, column: amount}, some: amount > 0}}
      usual: {kind: mean, column: amount, max: 5, warn_above: 0%}
"""


def test_python_and_yaml_give_the_same_contract(write):
    loaded = load_contract(write(AS_YAML))
    assert (loaded, loaded.fingerprint) == (ORDERS, ORDERS.fingerprint)


@pytest.mark.parametrize("contract", [ORDERS, load_contract("yellow")], ids=lambda contract: contract.name)
def test_a_contract_survives_pickle_and_json(contract):
    assert pickle.loads(pickle.dumps(contract)).fingerprint == contract.fingerprint
    assert (
        contract.model_validate_json(contract.model_dump_json(exclude_unset=False)).checks == contract.checks
    )


def test_it_judges_rows():
    judged = validate(pd.DataFrame({"id": [1, 2, 1], "amount": [4, 50, 7]}), ORDERS)
    assert (judged.clean.amount.tolist(), judged.quarantine.source_row.tolist()) == ([4, 10], [3])
    assert [each.name for each in judged.report.with_status("warn", "fail")] == ["usual"]


def test_a_copy_is_validated_afresh():
    assert ORDERS.model_copy(update={"min_pass_rate": 0.9}).fingerprint != ORDERS.fingerprint
    with pytest.raises(ValidationError, match="did you mean 'amount'"):
        ORDERS.model_copy(update={"checks": {"a": Range(column="amont", min=0)}})


def test_a_subclass_is_a_new_kind(write):
    class Even(ColumnCheck):
        kind: Literal["even"] = "even"

        def holds(self, scope):
            return f"{self.cell} % 2 = 0"

    try:
        path = write("columns: {n: integer}\nchecks: {pairs: {kind: even, column: n}}")
        assert validate(pd.DataFrame({"n": [1, 2, 3]}), path).report.checks["pairs"] == 2
    finally:
        del KINDS["even"]


@pytest.mark.slow
def test_mypy_accepts_it_and_catches_mistakes(tmp_path):
    source = Path(__file__).with_name("typed_contract.py").read_text()
    (tmp_path / "right.py").write_text(source)
    (tmp_path / "wrong.py").write_text(source.replace("max=10", "mxa=10").replace('"clamp"', '"clip"'))
    command = [sys.executable, "-m", "mypy", *map(str, tmp_path.glob("*.py"))]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert ["wrong.py" in line for line in errors] == [True, True], output


@pytest.mark.parametrize(
    ("days", "problem"),
    [
        ("2025-03-01-13:00..2025-03-01-11:00", "ends before it starts"),
        ("2025-03-01-13:00..2205-03-01-11:00", "at most 3,660 days"),
    ],
)
def test_a_waivers_hours_are_checked_as_its_days_are(days, problem):
    with pytest.raises(ValidationError, match=problem):
        Waiver(check="c", days=days, reason="r", owner="o", expires="2099-01-01")

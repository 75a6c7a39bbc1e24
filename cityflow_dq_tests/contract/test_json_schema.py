import json

import pydantic
import pytest
import yaml
from jsonschema import Draft202012Validator

from cityflow_dq.contract.json_schema import SCHEMA_FILE, schema_text
from cityflow_dq.contract.load import SHIPPED
from cityflow_dq_tests.conftest import ROOT

IS_PINNED = f"pydantic=={pydantic.VERSION}" in (ROOT / "constraints.txt").read_text().split()
VALIDATOR = Draft202012Validator(json.loads(SCHEMA_FILE.read_text()))
CONTRACTS = [
    *sorted(SHIPPED.glob("[a-z]*.yaml")),
    ROOT / "examples/iris.yaml",
    ROOT / "examples/six_dimensions.yaml",
]


def is_valid(text):
    """As an editor sees it, where a date is text."""
    return VALIDATOR.is_valid(json.loads(json.dumps(yaml.safe_load(text), default=str)))


@pytest.mark.skipif(not IS_PINNED, reason="each version of pydantic spells the schema its own way")
def test_it_is_current_and_well_formed():
    assert SCHEMA_FILE.read_text() == schema_text(), "run: python -m cityflow_dq.contract.json_schema"
    Draft202012Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("path", [*CONTRACTS, SHIPPED / "_tlc.yaml"], ids=lambda path: path.name)
def test_it_accepts_the_shipped_contracts_and_the_examples(path):
    assert is_valid(path.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "checks: {a: x > 0, b: {max: 3}, c: null, d: {kind: range, max: null}, e: {repair: null}}",
        "checks: {a: {when: x, then: {kind: not_null, column: y}}, b: {kind: any, of: [x, {expect: y}]}}",
        "checks: {a: {kind: columns, columns: [x]}, b: {query: q, warn_above: 1%}}",
        "columns: {a: text, b: {required: false}, c: null}\nderived: {d: a + 1}\nmin_pass_rate: 90%",
    ],
)
def test_it_accepts_shorthands_and_overrides(text):
    assert is_valid(f"extends: yellow\n{text}")


@pytest.mark.parametrize(
    "text",
    [
        "chekcs: {}",
        "checks: {a: {maxx: 3}}",
        "checks: {a: {kind: rnage}}",
        "checks: {a: {kind: range, values: [1]}}",
        "checks: {a: {expect: x, max: 1}}",
        "checks: {a: {expect: x, nulls: maybe}}",
        "checks: {a: {expect: x, repair: mean}}",
        "checks: {a: {kind: all, of: [{expect: x, wher: y}]}}",
        "checks: {a: {kind: all, of: [{kind: row_count}]}}",
        "columns: {a: txet}",
        "columns: {a: {requried: false}}",
        "waivers: [{check: a}]",
    ],
)
def test_it_rejects_mistakes(text):
    assert not is_valid(f"extends: yellow\n{text}")

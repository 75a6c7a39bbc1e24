"""Each change to a contract is listed once, as breaking, looser, stricter or harmless."""

import pytest

from cityflow_dq import load_contract
from cityflow_dq.authoring.changes import changes_between
from cityflow_dq.contract import Contract

BASE = """
name: shop
time_column: at
first_day: 2024-01-01
min_pass_rate: 0.9
columns:
  {id: {type: integer, nullable: false, aliases: key}, at: timestamp, code: text, amount: number, description: text}
derived: {cents: amount * 100}
lookups: {codes: {key: code, columns: {code: text, label: text}}}
checks:
  plausible: {kind: range, column: amount, min: 0, max: 100, quarantine: true}
  known: {kind: accepted_values, column: code, values: [a, b], warn_above: 0}
  filled: {kind: not_null, columns: [id, code], fail_above: 5%}
  once: {kind: unique, column: id}
  small: {expect: amount <= 200, where: code = 'a b'}
  negated: {kind: not, of: {kind: range, column: amount, min: 5, max: 6}}
summaries: {daily: {group_by: {code: code}, measures: {n: {function: count}, total: {function: sum, column: amount}}}}
waivers: [{check: once, days: 2024-01-05, reason: r, owner: o, expires: 2099-01-01}]
alerts: [{url: "json://user:hunter2@localhost/a"}]
"""
WAIVER = "waivers: [{{check: once, days: {}, reason: r, owner: o, expires: {}}}]"
RENAMED = """checks:
  known: null
  coded: {kind: accepted_values, column: code, values: %s, warn_above: 0, renamed_from: known}"""
CASES = {
    "breaking": [
        "columns: {description: null}",
        "columns: {amount: integer}",
        "columns: {id: {aliases: []}}",
        "columns: {at: {format: epoch_s}}",
        "timezone: Asia/Tokyo",
        "rows: orders",
        "partition: week",
        "retain_days: 30",
        "first_day: 2024-02-01",
        "last_day: 2025-01-01",
        "reading: {decimal: comma}",
        "derived: {cents: amount * 10}",
        "lookups: {codes: {columns: {label: null}}}",
        "summaries: {daily: null}",
        "summaries: {daily: {measures: {total: null}}}",
        "summaries: {daily: {measures: {total: {function: mean}}}}",
        "summaries: {daily: {group_by: {description: description}}}",
    ],
    "looser": [
        "min_pass_rate: 0.01",
        "columns: {id: {nullable: true}}",
        "columns: {code: {required: false}}",
        "columns: {code: {since: 2025-01-01}}",
        "columns: {code: {sensitive: false}}",
        "empty_days: sunday",
        "source: {grace_days: 9}",
        "source: {ignore: '*.csv'}",
        "monitors: false",
        "monitors: {ignore: amount}",
        "monitors: {sensitivity: low}",
        "checks: {small: null}",
        "checks: {plausible: {max: 500}}",
        "checks: {plausible: {min: null}}",
        "checks: {plausible: {where: id > 0}}",
        "checks: {known: {values: [a, c]}}",
        "checks: {known: {warn_above: 1%}}",
        "checks: {filled: {columns: id}}",
        "checks: {filled: {fail_above: 3}}",
        "checks: {once: {columns: [id, at]}}",
        "checks: {small: amount <= 300}",
        "checks: {small: amount <= 100 OR id > 0}",
        "checks: {small: {where: code = 'a  b'}}",
        "checks: {negated: {of: {max: 5.5}}}",
        "checks: {unreadable_value: {kind: readable, where: id > 0}}",
        WAIVER.format("2024-01", "2099-01-01"),
        WAIVER.format("2024-01-05", "2099-06-01"),
        "alerts: []",
        "alerts: [{url: 'json://user:hunter2@localhost/b'}]",
    ],
    "stricter": [
        "min_pass_rate: 95%",
        "columns: {added: text}",
        "columns: {code: {nullable: false}}",
        "monitors: {block: amount}",
        "checks: {added: amount > 0}",
        "checks: {plausible: {min: 1}}",
        "checks: {plausible: {fail_above: 1%}}",
        "checks: {known: {values: [a]}}",
        "checks: {known: {quarantine: true}}",
        "checks: {filled: {fail_above: 0}}",
        "checks: {once: {scope: dataset}}",
        "checks: {small: amount < 200}",
        "checks: {small: {where: null}}",
        "checks: {small: {nulls: fail}}",
        "waivers: []",
    ],
    "harmless": [
        "description: Orders.",
        "owners: ana@example.com",
        "first_day: 2023-01-01",
        "columns: {added: {type: text, required: false}}",
        "columns: {id: {aliases: [key, k]}}",
        "columns: {description: {description: Free text.}}",
        "derived: {euros: amount}",
        "summaries: {daily: {measures: {top: {function: max, column: amount}}}}",
        "checks: {known: {values: [b, a]}}",
        "checks: {small: amount<=200}",
        "checks: {small: {dimension: accuracy}}",
    ],
}


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    (folder / "base.yaml").write_text(BASE)
    before = load_contract(folder / "base.yaml")

    def changes(text):
        (folder / "new.yaml").write_text(f"extends: base.yaml\n{text}")
        return changes_between(before, load_contract(folder / "new.yaml"))

    return changes


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind, texts in CASES.items() for text in texts])
def test_one_change(changes, kind, text):
    (change,) = changes(text)
    assert change.kind == kind
    assert "hunter2" not in change.message


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("checks: {once: {fail_above: 0}, plausible: {max: 100.0}}", set()),
        ("checks: {once: {warn_above: 0}}", {"looser"}),
        ("checks: {known: {warn_above: null}}", {"stricter"}),
        ("checks: {plausible: {quarantine: false, warn_above: 0}}", {"looser", "stricter"}),
        ("checks: {small: {kind: not_null, column: id, where: code = 'a b'}}", {"looser"}),
        (RENAMED % "[a, b]", {"harmless"}),
        (RENAMED % "[a, b, c]", {"harmless", "looser"}),
        ("summaries: {daily: {measures: {n: null, rows: {function: count}}}}", {"breaking", "harmless"}),
        ("name: store", {"breaking", "harmless"}),
    ],
)  # fmt: skip
def test_what_is_compared_is_the_effect(changes, text, kinds):
    assert {change.kind for change in changes(text)} == kinds


def test_a_change_to_a_key_that_is_added_later_counts_as_breaking():
    class Later(Contract):
        novel: int = 0

    (change,) = changes_between(*(Later(name="t", columns={"a": "text"}, novel=n) for n in (0, 1)))
    assert (change.kind, change.message) == ("breaking", "was 0, and is now 1")


@pytest.mark.parametrize(("header", "kinds"), [(True, []), (False, ["breaking"])])
def test_the_order_of_columns_matters_only_without_a_header(header, kinds):
    versions = (
        Contract(name="t", columns=dict.fromkeys(order, "text"), reading={"header": header})
        for order in ("ab", "ba")
    )
    assert [change.kind for change in changes_between(*versions)] == kinds

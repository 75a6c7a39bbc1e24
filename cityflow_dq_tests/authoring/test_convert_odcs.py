"""ODCS in, ODCS out, and back again."""

import json
from importlib.resources import files

import jsonschema
import pytest
import yaml

from cityflow_dq import load_contract
from cityflow_dq.api import check
from cityflow_dq.authoring.lint import lint
from cityflow_dq.authoring.tables import column_type
from cityflow_dq.contract.load import shipped_names
from cityflow_dq.pipeline.project import open_project
from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.trips import cli

HEAD = "apiVersion: v3.1.0\nkind: DataContract\nid: x\nversion: 1.0.0\nstatus: active\n"
ROWS = """id,code,amount,at
1,NO,10,2025-03-01
1,NO,0,2025-03-01
1,n/a,-2.5,2025-03-02
2,,7.25,2024-12-31
"""
EVERY_FORM = """
name: shop
description: "\u201cOrders\u201d"
rows: orders
time_column: at
timezone: Europe/Dublin
owners: [ana@example.com, "team:shop"]
source: {place: "s3://lake/orders/", expected_delay_days: 3, grace_days: 2}
reading: {nulls: [NO, "-"]}
columns:
  id: {type: integer, nullable: false, aliases: order_id}
  at: {type: timestamp, format: epoch_s}
  filed: {type: date, from: file_date}
  amount: {type: "decimal(12,2)", description: In euros.}
  the code: {type: text, required: false}
  tags: text_list
  user.id: integer
  extra: json
  scan: binary
derived: {cents: amount * 100}
lookups: {users: {key: id, columns: {id: integer}}}
checks:
  keyed: {kind: primary_key, column: id, scope: dataset}
  has_id: {kind: not_null, column: id}
  has_amount: {kind: not_null, column: amount, quarantine: true}
  plausible: {kind: range, column: amount, min: 0, max: 1000, repair: clamp}
  id_range: id > 0
  small_id: {kind: range, column: id, max: 9}
  exact: {kind: range, column: user.id, max: 123456789012345678.91}
  above_one: {kind: range, column: amount, min: 1, warn_above: 0.5%}
  recent: {kind: range, column: at, min: 2020-01-01, max: 2030-01-01 12:00:00}
  known: {kind: accepted_values, column: the code, values: [NO, "1"], warn_above: 0, fail_above: 5%}
  shaped: {kind: pattern, column: the code, pattern: 'a|(b)', fail_above: 0}
  short: {kind: length, column: the code, max: 3}
  few_tags: {kind: list_size, column: tags, max: 3, description: Three will do.}
  once: {kind: unique, columns: [id, at], by: the code, warn_above: 2}
  positive: {expect: "amount > 0 -- in euros", where: id > 5, nulls: fail, dimension: accuracy}
  in_cents: cents < 1e9
  user_known: {kind: foreign_key, column: user.id, lookup: users}
  id_known: {kind: foreign_key, column: id, lookup: users, warn_above: 0}
  enough: {kind: row_count, min: 1, max: 99, scope: dataset}
  usual: {kind: mean, column: amount, min: 0, max: 50, scope: dataset, warn_above: 0}
  asked: {query: "FROM this WHERE id < 0;", scope: dataset, fail_above: 3}
  either: {kind: any, of: [amount > 0, {kind: is_null, column: tags}]}
  volume: {kind: volume}
waivers: [{check: keyed, days: 2025-03, reason: r, owner: o, expires: 2099-01-01}]
alerts: [{url: "${HOOK}"}]
"""


def run(*words):
    result = cli("convert", *words, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def imported(folder, text, out="out.yaml"):
    (folder / "in.odcs.yaml").write_text(text, encoding="utf-8")
    return run(folder / "in.odcs.yaml", "--out", folder / out)["left_out"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    (file := tmp_path_factory.mktemp("exported") / "shop.yaml").write_text(EVERY_FORM, encoding="utf-8")
    return load_contract(file), run(file, "--to", "odcs")["text"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "contract",
    [*shipped_names(), "examples/iris.yaml", "examples/six_dimensions.yaml", "examples/orders/orders.yaml"],
)
def test_a_round_trip_loses_nothing(tmp_path, contract):
    place = ROOT / contract if "/" in contract else contract
    assert imported(tmp_path, run(place, "--to", "odcs")["text"]) == []
    before, after = load_contract(place), load_contract(tmp_path / "out.yaml")
    assert (after.model_dump(), after.fingerprint) == (before.model_dump(), before.fingerprint)


@pytest.mark.slow
def test_every_form_is_valid_comes_back_and_is_native_where_it_can_be(tmp_path, exported):
    before, text = exported
    assert imported(tmp_path, text) == []
    after = load_contract(tmp_path / "out.yaml")
    assert (after.model_dump(), after.fingerprint) == (before.model_dump(), before.fingerprint)
    document = yaml.safe_load(text)
    jsonschema.validate(
        document, json.loads((files("open_data_contract_standard") / "schema.json").read_text())
    )
    (table,) = document["schema"]
    custom = [rule["id"] for rule in table["quality"] if rule.get("type") == "custom"]
    assert custom == ["in_cents", "user_known", "either", "volume"]
    amount = table["properties"][3]
    assert (amount["required"], amount["logicalTypeOptions"]) == (True, {"minimum": 0, "maximum": 1000})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "key", "expected"),
    [
        ("maximum: 1000", "maximum: 5", "checks.plausible.max", 5),
        ("maximum: 1000", "maximum: 5", "checks.plausible.repair.method", "clamp"),
        ("- 'NO'\n        - '1'", "- SE", "checks.known.values", ["SE"]),
        ("mustBeLessOrEqualTo: 5.0", "mustBeLessOrEqualTo: 9", "checks.known.fail_above", "9%"),
        ('"amount" >= (1)', "amount >= 2", "checks.above_one.expect", "amount >= 2"),
        ("In euros.", "In pounds.", "columns.amount.description", "In pounds."),
        ("integer\n    required: true", "number", "columns.id.nullable", True),
        ("integer\n    required: true", "number", "columns.id.type", "number"),
        ("Europe/Dublin", "Asia/Tokyo", "timezone", "Asia/Tokyo"),
        ("value: 3\n", "value: 8\n", "source.expected_delay_days", 8),
        ("    logicalTypeOptions:\n      maxLength: 3\n", "", "checks.short", None),
    ],
)
def test_an_edit_to_the_odcs_file_counts(tmp_path, exported, old, new, key, expected):
    assert old in exported[1]
    imported(tmp_path, exported[1].replace(old, new, 1))
    found = load_contract(tmp_path / "out.yaml").model_dump()
    for step in key.split("."):
        found = found.get(step)
    assert found == expected


def table(on_code="", on_amount="", on_table=""):
    return f"""{HEAD}
schema:
- {{name: t, {on_table}properties: [
    {{name: id, logicalType: integer}}, {{name: code, logicalType: string, {on_code}}},
    {{name: amount, logicalType: number, {on_amount}}}, {{name: at, physicalType: DATE}}]}}
"""


def rule(text):
    return f"quality: [{{{text}}}], "


def sql(query, operator):
    return rule(f"type: sql, query: '{query}', {operator}")


@pytest.mark.parametrize(
    ("text", "status", "failing"),
    [
        (table("required: true"), "fail", 1),
        (table("unique: true"), "fail", 1),
        (table("primaryKey: true"), "fail", 2),
        (table("enum: [{value: NO, label: Norway}]"), "fail", 1),
        (table("logicalTypeOptions: {pattern: /}"), "fail", 2),
        (table("logicalTypeOptions: {maxLength: 2}"), "fail", 1),
        (table(on_amount="logicalTypeOptions: {minimum: 0, maximum: 9}"), "fail", 2),
        (table(on_amount="logicalTypeOptions: {exclusiveMinimum: 0}"), "fail", 2),
        (table(on_amount="logicalTypeOptions: {minimum: 0, exclusiveMinimum: true}"), "fail", 2),
        (table(on_amount="logicalTypeOptions: {multipleOf: 0.1}"), "fail", 1),
        (table(rule("metric: nullValues, mustBeLessThan: 25, unit: percent")), "fail", 1),
        (table(rule("metric: nullValues, mustBeLessOrEqualTo: 25, unit: percent")), "pass", 1),
        (table(rule("rule: nullCheck, severity: warning")), "warn", 1),
        (table(rule("metric: missingValues, arguments: {missingValues: [null, n/a]}, mustBeLessThan: 3")), "pass", 2),
        (table(on_amount=rule("metric: missingValues, arguments: {missingValues: [0, 7.25]}, mustBe: 0")), "fail", 2),
        (table(rule("type: custom, engine: cityflow, implementation: amount > 0")), "fail", 2),
        (table(rule("rule: validValues, validValues: [NO]")), "fail", 1),
        (table(rule("metric: invalidValues, arguments: {pattern: '^[A-Z]+$'}, mustBe: 0")), "fail", 1),
        (table(on_table=rule("metric: duplicateValues, arguments: {properties: [id, at]}, mustBe: 0")), "fail", 1),
        (table(on_table=rule("metric: rowCount, mustBeGreaterThan: 4")), "fail", 1),
        (table(on_table=rule("metric: rowCount, mustBeBetween: [2, 5]")), "pass", 0),
        (table(on_table=rule("metric: rowCount, mustBeBetween: [4, 9]")), "fail", 1),
        (table(on_table=rule("metric: rowCount, mustNotBeBetween: [4, 9]")), "pass", 0),
        (table(on_amount=rule("metric: nullValues, mustBeBetween: [0, 100]")), "fail", 1),
        (table(rule("metric: nullValues, mustBeBetween: [24, 26], unit: percent")), "pass", 0),
        (table(rule("metric: duplicateValues, mustBe: 1")), "pass", 0),
        (table(rule("metric: missingValues, mustBe: 1")), "pass", 0),
        (table(rule("metric: invalidValues, arguments: {validValues: [NO], pattern: N}, mustBe: 1")), "pass", 0),
        (table(on_table=sql("SELECT count(*) FROM t WHERE id > 5", "mustBeBetween: [0, 100]")), "fail", 1),
        (table(on_amount="physicalName: AMT",
               on_table=sql("SELECT count(*) FROM {object} WHERE amt > 0", "mustBe: 0")), "fail", 2),
        (table(on_amount="physicalName: AMT",
               on_table="physicalName: t2, " + sql("SELECT max(t2.AMT) FROM t2", "mustBe: 10")), "pass", 0),
        (table(on_table=sql("SELECT max(id) FROM t WHERE id > 5", "mustBe: 9")), "fail", 1),
        (table(on_table=rule("metric: rowCount, mustNotBe: 4")), "fail", 1),
        (table(on_amount=sql("SELECT COUNT(*) FROM ${object} WHERE ${property} <= 0", "mustBe: 0")), "fail", 2),
        (table(on_amount=sql("SELECT max({property}) FROM {object}", "mustBeLessThan: 10")), "fail", 1),
        (table(on_table=sql("SELECT sum(amount) FROM t;", "mustBe: 14.75")), "pass", 0),
        (table(on_amount="relationships: [{to: t.id}]"), "fail", 4),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)  # fmt: skip
def test_a_rule_judges_rows_as_the_standard_says(tmp_path, text, status, failing):
    imported(tmp_path, text)
    (tmp_path / "rows.csv").write_text(ROWS)
    contract = load_contract(tmp_path / "out.yaml")
    (name,) = contract.checks
    result = check(tmp_path / "rows.csv", contract).result(name)
    assert (result.status, result.failing_rows, result.error) == (status, failing, None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (table(rule("type: text, description: Ask Ana.")), "a rule for people to read (Ask Ana.)"),
        (table(rule("type: custom, engine: soda, implementation: x")), "a rule for soda"),
        (table(on_table=rule("metric: duplicateValues, mustBeGreaterThan: 1")), "only an upper limit"),
        (table(rule("metric: nullValues, mustBe: 0, schedule: 0 20 * * *")), "t.code_nullValues: schedule"),
        (table(rule("type: sql, query: SELECT nope(1), mustBe: 0")), "does not run in DuckDB"),
        (table("relationships: [{to: 'other.yaml#/schema/a/properties/b'}]"), "other.yaml#/schema/a"),
        (table("classification: secret, physicalType: varchar(2)"), "t.code: classification, physicalType"),
        (table() + "slaProperties: [{property: retention, value: 3, unit: y}]", "slaProperties: retention"),
        (table() + "servers: [{server: prod, type: kafka, host: h}]", "servers: prod"),
        (table() + "team: [{username: bo, role: owner}]", "team: bo"),
        (table() + "- {name: bare}", "bare: it has no columns"),
    ],
    ids=lambda value: "" if "\n" in value else None,
)
def test_what_is_left_out_is_listed(tmp_path, text, said):
    assert said in "\n".join(imported(tmp_path, text))
    assert lint(tmp_path / "out.yaml").errors == []


RELATED = f"""{HEAD}
servers: [{{server: files, type: local, format: json, path: "drops/{{object}}.jsonl"}}]
slaProperties: [{{property: latency, value: 36, unit: h, element: order lines.at}}]
schema:
- name: order lines
  properties:
  - {{name: at, logicalType: date, physicalType: datetime, partitioned: true}}
  - {{name: id, logicalType: integer, unique: true}}
  - name: buyer
    logicalType: object
    required: true
    properties:
    - {{name: id, logicalType: integer, required: true, relationships: [{{to: /schema/c/properties/key}}]}}
- name: customers
  id: c
  properties:
  - {{name: id, id: key, logicalType: integer, primaryKey: true}}
  - {{name: last_line, logicalType: integer}}
  relationships: [{{from: customers.last_line, to: order lines.id}}]
"""


def test_a_query_may_read_another_table_of_the_file(tmp_path):
    joined = sql("SELECT count(*) FROM t ANTI JOIN c2 ON code = CD", "mustBe: 0")
    codes = (
        "- {name: codes, physicalName: c2, properties: [{name: key, physicalName: CD, logicalType: string}]}"
    )
    assert not any("DuckDB" in line for line in imported(tmp_path, table(on_table=joined) + codes, "out"))
    contract = open_project(tmp_path / "out/cityflow.yaml", tmp_path / "home").datasets["t"].contract
    assert (list(contract.checks), contract.lookups["codes"].dataset) == (["t_rule_1"], "codes")


def test_several_tables_give_a_project(tmp_path):
    assert any("need each other" in line for line in imported(tmp_path, RELATED, "out"))
    project = open_project(tmp_path / "out/cityflow.yaml", tmp_path / "home")
    assert list(project.datasets) == ["customers", "order_lines"]
    lines = project.datasets["order_lines"]
    lookup, contract = lines.contract.lookups["customers"], lines.contract
    assert (lookup.dataset, lookup.key, lines.source) == (
        "customers",
        ["id"],
        str(tmp_path / "drops/order lines.jsonl"),
    )
    assert (contract.time_column, contract.columns["at"].type, contract.source.expected_delay_days) == (
        "at",
        "timestamp",
        2,
    )
    assert (contract.checks["id_unique"].scope, contract.checks["buyer_id_in_customers"].columns) == (
        "dataset",
        ["buyer.id"],
    )
    assert "name: customers" in run(tmp_path / "in.odcs.yaml", "--dataset", "customers")["text"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEAD + "schema: []\nprice: {priceAmount: 9}",
            "no table with columns, so it gives no contract.\nLeft out",
        ),
        (HEAD + "schema: [{properties: []}]", "not valid ODCS: schema[0]: 'name' is a required property"),
        (HEAD + "schema: [{name: t, properties: id}]", "not valid ODCS: schema[0].properties"),
        ("columns: {id: integer}", "give --to odcs"),
        ("schema: [", "cannot be read"),
        (RELATED, "has 2 tables. Give --out FOLDER"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_file_that_cannot_be_converted_says_why(tmp_path, text, message):
    (tmp_path / "in.yaml").write_text(text)
    result = cli("convert", tmp_path / "in.yaml", "--out", tmp_path / "out.yaml")
    assert (result.exit_code, message in result.stderr, (tmp_path / "out.yaml").exists()) == (2, True, False)


def test_each_use_of_an_anchor_gives_its_checks(tmp_path):
    imported(tmp_path, table("quality: &same [{metric: nullValues, mustBe: 0}]", "quality: *same"))
    assert list(load_contract(tmp_path / "out.yaml").checks) == ["code_nullValues", "amount_nullValues"]


def test_text_is_judged_with_its_spaces(tmp_path):
    imported(tmp_path, table("logicalTypeOptions: {maxLength: 2}"))
    (tmp_path / "rows.csv").write_text(ROWS.replace("n/a", "IE "))
    assert check(tmp_path / "rows.csv", tmp_path / "out.yaml").result("code_length").failing_rows == 1


@pytest.mark.parametrize(
    ("servers", "place"),
    [
        (["dev", "prod"], "s3://prod/"),
        (["a, environment: pre-prod", "b, environment: Production"], "s3://b/"),
        (["dev", "test"], None),
        (["dev", "prod, type: kafka"], None),
        (["dev", "prod, type: postgres, host: h, database: d, schema: s"], "postgresql://h:5432/d?table=s.t"),
    ],
)
def test_the_source_is_the_production_server(tmp_path, servers, place):
    listed = (f"{{type: s3, location: 's3://{each.partition(',')[0]}/', server: {each}}}" for each in servers)
    imported(tmp_path, f"{table()}servers: [{', '.join(listed)}]")
    assert load_contract(tmp_path / "out.yaml").source.place == place


def test_a_servers_other_settings_are_listed(tmp_path):
    server = "servers: [{server: old, type: s3, location: 's3://lake/t/', encoding: ISO-8859-1}]"
    assert "t: its server's encoding" in imported(tmp_path, table() + server)


def test_a_relationship_may_name_a_property_by_its_id(tmp_path):
    towns = "- {name: towns, properties: [{name: key, id: town_code, logicalType: string}]}"
    imported(tmp_path, table("relationships: [{to: towns.town_code}]") + towns, "out")
    assert load_contract(tmp_path / "out/t.yaml").checks["code_in_towns"].references == ["key"]


def test_an_export_holds_no_secret(tmp_path):
    (tmp_path / "c.yaml").write_text("""
columns: {id: integer}
source: {place: "postgresql://ann:hush1@db/shop?table=t"}
lookups: {towns: {columns: {id: integer}, place: "https://example.org/t.csv?code=hush2"}}
alerts: [{url: "mailto://ann:hush3@example.org"}, {url: "slack://hush4/${B}"}, {url: "${HOOK}"}]
""")
    done = run(tmp_path / "c.yaml", "--to", "odcs")
    assert ("hush" in str(done), len(done["left_out"]), "${HOOK}" in done["text"]) == (False, 4, True)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    result = cli("convert", "green", "--to", "odcs", "--out", tmp_path / "mine.yaml")
    assert (result.exit_code, (tmp_path / "mine.yaml").read_text()) == (2, "mine")


@pytest.mark.slow
def test_the_standards_own_examples(shared, tmp_path):
    for file in sorted((shared / "formats/odcs").glob("*.yaml")):
        if yaml.safe_load(file.read_text())["schema"]:
            written = run(file, "--out", tmp_path / file.stem)["files"]
            assert [lint(each).errors for each in written if not each.endswith("cityflow.yaml")] in (
                [[]],
                [[]] * 3,
            )


def test_a_database_type_is_known_by_its_whole_name():
    known = {"date": "date", "timestamptz(3)": "timestamp", "float8": "number", "varchar2(9)": "text"}
    others = dict.fromkeys(["daterange", "real_estate_kind", "object_state", "interval"])
    assert {name: column_type(name) for name in known | others} == known | others

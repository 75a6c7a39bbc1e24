import pytest

from cityflow_dq import ContractError, load_contract
from cityflow_dq.checks import Expect, NotNull, Query, Range, Repair
from cityflow_dq.contract import Column
from cityflow_dq.contract.load import load_with_text

YELLOW = load_contract("yellow")


@pytest.fixture
def extend(write):
    return lambda text: load_contract(write(f"extends: yellow\n{text}"))


@pytest.mark.parametrize(
    "text", ["", "checks:\n  # none yet\n", "description: mine", "checks: {volume: {description: mine}}"]
)
def test_what_changes_no_meaning_keeps_the_fingerprint(extend, text):
    assert extend(text).fingerprint == YELLOW.fingerprint


FARE = {"column": "fare_amount", "min": 0, "quarantine": True}


@pytest.mark.parametrize(
    ("name", "override", "expected"),
    [
        ("fare_amount_out_of_range", "{max: 300}", Range(**FARE, max=300)),
        ("fare_amount_out_of_range", "{kind: range, max: null}", Range(**FARE)),
        ("fare_amount_out_of_range", "{expect: fare_amount > 1}", Expect(expect="fare_amount > 1")),
        ("known_vendor", "{query: FROM this}", Query(query="FROM this")),
        ("null_required_fields", "{column: extra}", NotNull(columns=["extra"], quarantine=True)),
        (
            "pickup_after_dropoff",
            "extra > 1",
            Expect(expect="extra > 1", dimension="consistency", quarantine=True),
        ),
        ("new", "extra > 1", Expect(expect="extra > 1")),
    ],
)
def test_a_check_is_overridden_key_by_key_unless_its_kind_changes(extend, name, override, expected):
    contract = extend(f"checks:\n  {name}: {override}")
    assert contract.checks == YELLOW.checks | {name: expected}
    assert contract.fingerprint != YELLOW.fingerprint


def test_removing_a_check_removes_the_one_that_watches_it(extend):
    checks = extend("checks: {fare_amount_out_of_range: null}").checks
    assert set(YELLOW.checks) - set(checks) == {"fare_amount_out_of_range", "fare_amount_out_of_range_share"}


def test_removing_a_derived_column_removes_the_warning_on_it(extend):
    contract = extend(
        "derived: null\nsummaries: null\nchecks: {pickup_after_dropoff: null, summary_measures: null}"
    )
    assert "trip_over_24_hours" in set(YELLOW.checks) - set(contract.checks)


def test_columns_merge_whatever_their_name_and_form(extend):
    columns = extend("columns: {kind: text, expect: text, VendorID: text, extra: {required: true}}").columns
    assert list(columns) == [*YELLOW.columns, "kind", "expect"]
    assert (columns["VendorID"].type, columns["VendorID"].aliases) == ("text", ["vendor_id"])
    assert (columns["extra"].type, columns["extra"].required) == ("number", True)


def test_a_chain_of_files_with_shorthands_and_places_of_their_own(write, tmp_path):
    base = """
        source: {place: data}
        columns: {x: number, t: timestamp}
        derived: {d: {elapsed_minutes: [t, t]}}
        checks: {a: x > 0, b: {expect: x > 0, repair: {method: constant, value: 1}}, c: {expect: x > 0, repair: median}}
    """
    write(base, "base/base.yaml")
    write("extends: base/base.yaml\ncolumns: {x: {required: false}}\nderived: {d: {sql: x}}", "middle.yaml")
    overrides = "{a: {warn_above: 1}, b: {repair: {method: median}}, c: {repair: null}}"
    contract = load_contract(write(f"extends: middle.yaml\nchecks: {overrides}", "2024 orders.yaml"))
    assert contract.checks == {
        "a": Expect(expect="x > 0", warn_above=1),
        "b": Expect(expect="x > 0", repair=Repair(method="median")),
        "c": Expect(expect="x > 0"),
    }
    assert (contract.name, contract.source.place) == ("_2024_orders", str(tmp_path / "base" / "data"))
    assert (contract.columns["x"].required, contract.derived["d"].sql) == (False, "x")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("fare_amount_out_of_range: {maxx: 3}", "unknown key 'maxx' (did you mean 'max'?)"),
        ("fare_amount_out_of_range: {values: [3]}", "unknown key 'values'"),
        ("fare_amount_out_of_range: {min: 501}", "min (501) is above max (500)"),
        ("fare_amount_out_of_rang: {max: 3}", "(did you mean 'fare_amount_out_of_range'?)"),
        ("known_vender: null", "(did you mean 'known_vendor'?)"),
        ("known_vendor:", "has no value"),
    ],
)
def test_a_wrong_override_is_blamed_on_its_own_file(extend, tmp_path, override, message):
    with pytest.raises(ContractError) as raised:
        extend(f"checks:\n  {override}")
    assert str(raised.value).startswith(f"{tmp_path / 'c.yaml'}:3: ")
    assert message in str(raised.value)


ORDERS = "columns: {shop: text}\nlookups:\n  shops: {dataset: shops, key: shop}\n"


def test_a_lookup_of_a_dataset_takes_its_columns(write):
    columns = {"shop": Column(type="text"), "size": Column(type="integer")}
    contract = load_contract(write(ORDERS), lookup_columns={"shops": columns}.__getitem__)
    assert contract.lookups["shops"].columns == columns


def test_outside_its_project_such_a_lookup_says_what_to_give(write):
    with pytest.raises(ContractError, match=r"c.yaml:3: lookups.shops.dataset: .* Give --project"):
        load_contract(write(ORDERS))


def test_a_place_that_begins_with_a_variable_is_left_as_typed(write):
    assert (
        load_contract(write("columns: {x: text}\nsource: {place: '${DROPS}/x'}")).source.place == "${DROPS}/x"
    )


def test_the_text_has_each_file_as_written_but_for_alerts(write):
    _, text = load_with_text(write("extends: yellow  # ours\nalerts: [{url: 'slack://TOKEN/x'}]"))
    assert text.startswith("# c.yaml\nextends: yellow  # ours\nalerts: [{url: '***'}]\n---\n")
    assert "tpep_pickup_datetime" in text
    assert "null_required_fields" in text


def test_an_address_is_hidden_however_it_is_written(write):
    assert "TOKEN" not in load_with_text(write('extends: yellow\nalerts: [{url: "slack://TOKEN\\x2fx"}]'))[1]


def test_the_text_of_a_contract_in_python_loads_as_the_same(write):
    assert load_contract(write(load_with_text(YELLOW)[1])).fingerprint == YELLOW.fingerprint

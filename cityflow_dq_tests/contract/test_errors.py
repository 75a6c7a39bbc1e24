"""What a wrong contract is told: the cause, and the line."""

import pytest

from cityflow_dq import ContractError, load_contract
from cityflow_dq.contract.document import MAX_BYTES

HEAD = "columns: {amount: number, shop: text, at: timestamp}\nlookups: {shops: {key: shop, columns: {shop: text}}}\n"
WAIVER = "reason: r, owner: o, expires: 2030-01-01"


def error_of(path):
    with pytest.raises(ContractError) as raised:
        load_contract(path)
    return str(raised.value)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("{kind: rnage}", "unknown kind 'rnage' (did you mean 'range'?)"),
        ("{kind: [range]}", "unknown kind"),
        ("{expct: amount > 0}", "'expct' is not a key (did you mean 'expect'?)"),
        ("{expect: a, quarantin: true}", "unknown key 'quarantin' (did you mean 'quarantine'?)"),
        ("{kind: not_null, column: amuont}", "unknown column 'amuont' (did you mean 'amount'?)"),
        ("{kind: range, min: 1}", "'column' is missing"),
        ("{kind: range, column: amount}", "give min, max or both"),
        ("{kind: range, column: amount, min: 2, max: 1.5}", "min (2) is above max (1.5)"),
        ("{kind: range, column: amount, min: low}", "'low' is not a number"),
        ("{kind: range, column: amount, min: .nan}", "cannot be NaN"),
        ("{kind: accepted_values, column: shop, values: [a, null]}", "values.1: it cannot be null"),
        ("{kind: accepted_values, column: shop, values: [[a]]}", "a single value"),
        ("{kind: compare, column: amount, op: '>'}", "either value or other"),
        ("{kind: time, column: at, op: '>', at: now, offset: soon}", "not an offset"),
        ("{expect: a, dimension: validty}", "(did you mean 'validity'?)"),
        *(
            (f"{{expect: a, warn_above: {bad}}}", "neither a count")
            for bad in (-1, 1.0, "101%", "1e999999%", True)
        ),
        ("{expect: a, input_of: clean, output_of: clean}", "not both"),
        ("{expect: a, output_of: claen}", "(did you mean 'clean'?)"),
        ("{expect: a, input_of: raw}", "unknown asset with an input"),
        ("{expect: a, output_of: clean, quarantine: true}", "can quarantine or repair"),
        ("{kind: unique, column: shop, output_of: clean, quarantine: true}", "can quarantine or repair"),
        ("{kind: unique, column: shop, scope: dataset, quarantine: true}", "cannot quarantine"),
        ("{kind: foreign_key, column: shop, lookup: shop}", "(did you mean 'shops'?)"),
        ("{kind: foreign_key, columns: [shop, at], lookup: shops}", "as many columns"),
        ("{kind: every_day}", "needs the contract to have a time_column"),
        ("{kind: column_count, min: 1, where: amount > 0}", "cannot be limited"),
        ("{kind: all, of: [{kind: row_count, min: 1}]}", "a part must be a row check"),
        ("{kind: all, of: [{expect: a, fail_above: 0}]}", "fail_above belongs on the combined check"),
        ("{kind: all, of: [a, {expect: a, wher: b}]}", "of.part_2.wher: unknown key 'wher' (did you mean"),
        ("{when: a, then: {kind: not_null, column: shpo}}", "then: unknown column 'shpo'"),
        ("{expect: amount > 0, repair: null}", "repair: set_null"),
        ("{expect: amount > 0, repair: clamp}", "only range and outlier"),
        ("{expect: amount > 0, repair: constant}", "need a value"),
        ("{expect: amount > 0, repair: {method: sql, valu: 1}}", "(did you mean 'value'?)"),
        ("{kind: all, of: [amount > 0, {kind: not_null, column: shop}], repair: set_null}", "which `column`"),
        ("{expect: a, renamed_from: schema}", "still a check"),
        ("{kind: readable}", "go only with each other"),
        ("5", "a check is an SQL predicate"),
        ("", "has no value"),
    ],
)
def test_a_wrong_check(write, check, message):
    path = write(f"{HEAD}checks:\n  first: amount > 0\n  second: {check}\n")
    (line,) = error_of(path).splitlines()
    assert line.startswith(f"{path}:5: ")
    assert message in line


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("checks:\n  a: x\n  b: y\n  a: z", 6, "'a' is repeated; it is also on line 4"),
        ("check: {}", 3, "(did you mean 'checks'?)"),
        ("checks: [a]", 3, "should be a mapping"),
        ("checks:\n  my check: a", 4, "letters, digits and underscores"),
        ("checks:\n  has_rows: a", 4, "a built-in check has this name"),
        ("checks:\n  a: {expect: x, renamed_from: c}\n  b: {expect: x, renamed_from: c}", 3, "more than one"),
        (
            "checks:\n  a:\n    kind: any\n    of:\n      - x\n      - {kind: is_null, column: z}",
            8,
            "unknown column",
        ),
        ("timezone: Mars/Olympus", 3, "not a time zone"),
        ("time_column: amount", 3, "unknown timestamp or date column"),
        ("time_column: at\nempty_days: [sunday, holidays]", 4, "whose holidays"),
        ("empty_days: sunday", 3, "has no days"),
        ("monitors: {enabld: false}", 3, "(did you mean 'enabled'?)"),
        *(
            (f"monitors: {{{key}: amuont}}", 3, "(did you mean 'amount'?)")
            for key in ("block", "segments", "ignore")
        ),
        ("monitors: {block: amount, ignore: 'a*'}", 3, "cannot block"),
        ("min_pass_rate: 90", 3, "90 is not a share"),
        ("first_day: 2024-02-30", 3, "cannot be read"),
        ("name: ../up", 3, "letters, digits and underscores"),
        ("source:\n  plcae: here", 4, "(did you mean 'place'?)"),
        ("derived:\n  source_row: '1'", 4, "reserved"),
        ("derived:\n  d: {sq: '1'}", 4, "(did you mean 'sql'?)"),
        ("summaries:\n  s:\n    measures:\n      m: {function: sum}", 6, "the other functions need one"),
        (f"waivers:\n  - {{check: schema, {WAIVER}}}", 4, "cannot be waived"),
        (f"time_column: at\nwaivers:\n  - {{check: has_rows, {WAIVER}}}", 5, "names its days"),
        (f"waivers:\n  - {{check: has_rows, days: 0001-01..9999-12, {WAIVER}}}", 4, "at most 3,660 days"),
        ("extends: yelow", 3, "(did you mean 'yellow'?)"),
        ("extends: c.yaml", 3, "extends itself"),
        ("name: [", 4, "not valid YAML"),
        ("name: !!python/object/apply:os.getcwd ''", 3, "not valid YAML"),
        ("name: !!bool maybe", 3, "cannot be read"),
        ("[a]: b", 3, "a key must be text"),
    ],
)
def test_a_wrong_contract(write, text, line, message):
    path = write(f"{HEAD}{text}\n")
    error = error_of(path)
    assert error.startswith(f"{path}:{line}: ")
    assert message in error


ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "is not a contract", id="empty"),
        pytest.param(b"- a", "is not a contract", id="list"),
        pytest.param(b"name: caf\xe9", "UTF-8", id="encoding"),
        pytest.param(b"#" * (MAX_BYTES + 1), "over the limit", id="size"),
        pytest.param(b"a: " + b"[" * 50_000, "nested deeper", id="depth"),
        pytest.param(ALIASES.encode(), "aliases expand", id="aliases"),
        pytest.param(
            b"a: &a " + b"x" * 400_000 + b"\nb: [" + b"*a," * 20_000 + b"]", "aliases expand", id="text"
        ),
        pytest.param(
            b"description: '" + b"[" * 40_000 + b"'", "limit of 20,000 characters", id="description"
        ),
        pytest.param(b"checks: {a: '" + b"(" * 40_000 + b"'}", "brackets nest deeper", id="brackets"),
        pytest.param(b"description: a: " + b"{(" * 20_000, "not valid YAML", id="advice"),
        pytest.param(b"? " + b"k" * 1001 + b"\n: 1", "limit of 1,000 characters", id="key"),
        pytest.param(b"a: 1" + b":1" * 500 + b".0", "cannot be read", id="number"),
        pytest.param(b"a: {<<: [1]}", "takes a mapping", id="merge"),
        pytest.param(b"a: &a [*a]", "aliases expand", id="cycle"),
        pytest.param(
            b"columns:\n" + b"".join(b"  c%d: text\n" % n for n in range(2001)), "2000", id="columns"
        ),
        pytest.param(b"columns: {a: text, A: text}", "more than one column", id="case"),
        pytest.param(b"".join(b"k%d: 1\n" % n for n in range(30)), "... and 11 more", id="errors"),
    ],
)
def test_limits(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    assert message in error_of(tmp_path / "c.yaml")


TYPED = "# café\ncolumns:\n  x: text\nchecks:\n  a:\n    expect: x != 'é'\n"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_any_editor_may_save_it(tmp_path, encoding, end):
    (tmp_path / "c.yaml").write_text(TYPED, encoding=encoding, newline=end)
    assert load_contract(tmp_path / "c.yaml").checks["a"].expect == "x != 'é'"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("\tb: x > 0", "not tabs"),
        ("\xa0\xa0b: x > 0", "no-break space"),
        ("  b:\xa0x > 0", "no-break space"),
        ("```", "code fence"),
        ("---", "one contract"),
        ("  b: {kind: accepted_values, column: x, values: [“new”]}", "curly quotes"),
        ("  b: \"x\" = 'a'", "whole value in quotes"),
        ("  b: x != 'a: b'", "whole value in quotes"),
        ("  b: {expect: coalesce(x, 0) > 1}", "holds a comma"),
        ('  b: {kind: pattern, column: x, pattern: "\\d"}', "backslash in single quotes"),
        ("  b: {kind: null_share, column: x, max: 5}", "5 is not a share"),
        ("  b: {kind: not_null, column: x, columns: [x]}", "not both"),
        ("  b: {kind: time, column: x, op: <, at: 2025}", "nor an instant"),
        ("  b: {query: FROM this, quarantine: true}", "for this kind of check"),
        ("  b: {kind: relationships}", "did you mean 'foreign_key'"),
        ("  b: {expect: x, severity: warn}", "did you mean 'warn_above'"),
    ],
)
def test_a_slip_of_typing_gets_advice(tmp_path, line, advice):
    (tmp_path / "c.yaml").write_text(f"{TYPED}{line}\n", encoding="utf-8")
    error = error_of(tmp_path / "c.yaml")
    assert error.startswith(f"{tmp_path / 'c.yaml'}:7: ")
    assert advice in error


@pytest.mark.parametrize("name", ["nothing.yaml", ".", "x" * 5000, "~nobody-at-all/c.yaml"], ids=len)
def test_a_contract_that_is_not_there(name):
    assert "There is no contract" in error_of(name)


def test_values_are_what_they_look_like(write):
    text = """
        columns: {NO: text, "<<": text}
        checks:
          a: &a {kind: accepted_values, column: NO, values: [NO, on, 010, 10, 12:30, true]}
          b: {<<: *a, column: "<<"}
    """
    checks = load_contract(write(text)).checks
    assert checks["a"].values == checks["b"].values == ["NO", "on", "010", 10, "12:30", True]
    assert checks["b"].column == "<<"


def test_of_several_merged_mappings_the_first_wins(write):
    text = """
        columns: {n: integer}
        checks:
          low: &a {kind: range, column: n, min: 0, warn_above: 1}
          high: &b {kind: range, column: n, max: 9, warn_above: 0}
          both: {<<: [*a, *b]}
          own: {max: 5, <<: [*b, *a]}
    """
    both, own = (load_contract(write(text)).checks[name] for name in ("both", "own"))
    assert [(check.min, check.max, check.warn_above) for check in (both, own)] == [(0, 9, 1), (0, 5, 0)]


@pytest.mark.parametrize("name", ["builds", "decisions", "incidents", "column_profiles"])
def test_a_summary_may_have_the_name_of_a_later_view(write, name):
    path = write(f"{HEAD}summaries: {{{name}: {{measures: {{n: {{function: count}}}}}}}}")
    assert name in load_contract(path).assets


@pytest.mark.parametrize(
    "route", ["slack://TOKEN/b: fail", "{url:slack://TOKEN/b}", "url: “slack://TOKEN/b”"]
)
def test_a_mistyped_address_is_not_echoed(write, route):
    assert "TOKEN" not in error_of(write(f"{HEAD}alerts:\n  - {route}"))


def test_a_long_number_keeps_its_digits(write):
    check = "{kind: range, column: amount, min: 0.10, max: 123456789012345678.91}"
    loaded = load_contract(write(f"{HEAD}checks: {{a: {check}}}")).checks["a"]
    assert (repr(loaded.min), str(loaded.max)) == ("0.1", "123456789012345678.91")

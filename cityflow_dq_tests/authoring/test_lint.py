import pytest

from cityflow_dq.authoring.lint import lint
from cityflow_dq.store.home import Home
from cityflow_dq_tests.authoring.running import run_days

HEAD = "name: t\ncolumns: {amount: number, shop: text, at: timestamp}\n"


@pytest.fixture
def linted(tmp_path):
    def linted(text, **options):
        (tmp_path / "c.yaml").write_text(HEAD + text, encoding="utf-8")
        return lint(tmp_path / "c.yaml", **options)

    return linted


@pytest.mark.parametrize("name", ["yellow", "green"])
def test_the_shipped_contracts_are_clean(name):
    report = lint(name)
    assert (report.errors, report.warnings, report.checks > 5) == ([], [], True)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("checks:\n  a: amount > 0\n  a: amount > 1", 5, "'a' is repeated"),
        ("checks:\n  a:\n    expect: amount > 0\n    wehre: shop = 'a'", 6, "(did you mean 'where'?)"),
        (
            "checks:\n  a:\n    nulls: fail\n    expect: amont > 0",
            6,
            "column 'amont' (did you mean 'amount'?)",
        ),
        ("checks:\n  a:\n    expect: amount > 0\n    where: shpo = 'a'", 6, "(did you mean 'shop'?)"),
        ("checks:\n  a: {expect: amount > 0, where: amount}", 4, "true or false for a row, but is number"),
        ('checks:\n  a: shop = "north"', 4, "text goes in single quotes"),
        ("checks:\n  a: shop = \u2018north\u2019", 4, "curly quote"),
        ("checks:\n  a: amount >", 4, "syntax error"),
        ("checks:\n  a: amount + 1", 4, "true or false"),
        ("checks:\n  a: count(*) > 0", 4, "aggregate"),
        ("checks:\n  a: sqroot(amount) > 0", 4, "sqroot"),
        ("checks:\n  a:\n    kind: all\n    of:\n      - amount > 0\n      - amount", 8, "true or false"),
        ("checks:\n  a:\n    warn_above: 0\n    query: FROM that", 6, "unknown table 'that'"),
        ("checks:\n  a: {kind: accepted_values, column: shop, values: [1.10]}", 4, "in quotes"),
        ("checks:\n  a: {kind: pattern, column: shop, pattern: '('}", 4, "missing )"),
        (
            "checks:\n  a: {kind: max, column: at, max: 1}",
            4,
            "at is timestamp, and max takes integer or number",
        ),
        ("checks:\n  a: {kind: list_size, column: shop, max: 1}", 4, "shop is text"),
        ("checks:\n  a: {kind: accepted_values, column: amount, values: [1, x]}", 4, "'x' is not a value of"),
        ("checks:\n  a: {kind: range, column: at, min: 5}", 4, "'5' is not a value of at"),
        (
            "checks:\n  a:\n    expect: amount > 0\n    repair: {method: sql, value: abs(amont)}",
            6,
            "'amount'?",
        ),
        (
            "checks:\n  a:\n    expect: amount > 0\n    repair: {method: constant, value: x}",
            6,
            "not a value of",
        ),
        ("derived:\n  good: amount * 2\n  bad: goof + 1", 5, "(did you mean 'good'?)"),
        ("summaries:\n  s: {group_by: {g: shpo}, measures: {n: {function: count}}}", 4, "'shop'?"),
        ("holidays: Atlantis", 3, "no calendar for 'Atlantis'"),
        ("name: {", 4, "not valid YAML"),
    ],
)
def test_an_error_gives_its_line(linted, tmp_path, text, line, message):
    (error,) = linted(text + "\n").errors
    assert (error.file, error.line) == (tmp_path / "c.yaml", line)
    assert message in error.message


def test_all_sql_problems_come_at_once(linted):
    assert len(linted("checks: {a: nope > 0, b: amount > 0, c: amount +}").errors) == 2


def test_files_that_are_not_there_are_errors(linted):
    assert "There is no contract" in lint("nothing.yaml").errors[0].message
    assert "There is no contract" in linted("", earlier="nothing.yaml").errors[0].message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("waivers: [{check: has_rows, reason: r, owner: o, expires: 2001-01-01}]", "expired on 2001-01-01"),
        ("checks: {a: {expect: amount > 0, warn_above: 5%, fail_above: 1%}}", "it never warns"),
        ("checks: {a: {kind: null_count, column: shop, max: 0, fail_above: 5}}", "no count over 0"),
        ("checks: {a: {query: \"FROM read_csv('rows.csv')\"}}", "reads a file"),
    ],
)
def test_a_warning(linted, text, message):
    report = linted(text)
    assert (report.errors, [message in warning.message for warning in report.warnings]) == ([], [True])


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """A home in which `first` was renamed `positive`, and the contract that did so."""
    folder = tmp_path_factory.mktemp("past")
    (folder / "rows.csv").write_text("amount,shop,at\n1,a,2024-01-01 10:00\n")
    for checks in ("{first: amount > 0}", "{positive: {expect: amount > 0, renamed_from: first}}"):
        (folder / "earlier.yaml").write_text(f"{HEAD}checks: {checks}")
        run_days(folder / "home", folder / "earlier.yaml", folder / "rows.csv")
    return {"home": Home.at(folder / "home"), "earlier": folder / "earlier.yaml"}


@pytest.mark.parametrize("option", ["home", "earlier"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("checks: {positive: amount > 1, added: amount < 9}", []),
        ("checks: {is_positive: {expect: amount > 0, renamed_from: positive}}", []),
        ("checks: {is_positive: amount > 0}", ["(is it now 'is_positive'?), add `renamed_from: positive`"]),
        ("", ["the check positive is gone"]),
        ("rows: others\nchecks: {positive: amount > 0}", ["needs a new home"]),
    ],
)
def test_history_that_would_be_orphaned(linted, past, option, text, expected):
    warnings = linted(text, **{option: past[option]}).warnings
    assert all(message in warning.message for message, warning in zip(expected, warnings, strict=True))


def test_a_changed_partition_length_needs_a_new_home(linted, tmp_path):
    (earlier := tmp_path / "earlier.yaml").write_text(HEAD + "time_column: at")
    (warning,) = linted("time_column: at\npartition: hour", earlier=earlier).warnings
    assert "was one day and becomes one hour, which needs a new home" in warning.message


def test_a_home_that_is_not_there_has_no_history_and_is_not_made(linted, tmp_path):
    assert linted("", home=Home.at(tmp_path / "home")).warnings == []
    assert not (tmp_path / "home").exists()

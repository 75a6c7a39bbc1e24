"""A digest and a row's id change with the content, and with nothing else."""

from itertools import product

import pytest

from cityflow_dq.engine.digest import ROW_ID, as_text, content_digest, row_id_sql, with_row_ids
from cityflow_dq.sql import column_types, connect, scalar

EVERY_TYPE = """SELECT -7 AS i, 1.5::DOUBLE AS x, true AS b, DATE '2024-03-01' AS d, 'é' AS short,
    TIMESTAMP '2024-03-01 10:00:00.5' AS t, 'a longer text' AS long, 1.10::DECIMAL(20, 2) AS money,
    [1.5::DOUBLE, NULL] AS list, {'k': 'v'} AS nested, '{"k": 1}'::JSON AS json,
    TIMESTAMPTZ '2024-03-01 10:00:00+02' AS zoned, '{"n": "abc"}' AS unreadable_values"""


@pytest.fixture(scope="module")
def con():
    return connect()


def digest(con, query):
    return scalar(con, f"SELECT {content_digest(con, query)} FROM ({query})")


def ids(con, query):
    return con.execute(f"SELECT {row_id_sql(con, f'({query})')} FROM ({query}) ORDER BY 1").fetchall()


def table(rows):
    return f"FROM (VALUES {rows}) AS given(a, b)"


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_the_values_are_pinned(zone):
    con = connect()
    con.execute(f"SET TimeZone = '{zone}'")
    assert (digest(con, EVERY_TYPE), ids(con, EVERY_TYPE)) == (
        -59567879573998847241058,
        [("r80bc06f31c1e43bf6e0d950c",)],
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("([1, 2], [3])", "([1], [2, 3])"),
        ("([[1], [2]], 0)", "([[1, 2]], 0)"),
        ("(['a, b'], 0)", "(['a', 'b'], 0)"),
        ("(['NULL'], 0)", "([NULL::VARCHAR], 0)"),
        ("([]::INT[], 0)", "(NULL::INT[], 0)"),
        ("({'k': NULL::INT}, 0)", "(NULL::STRUCT(k INT), 0)"),
        ("('ab', 'c')", "('a', 'bc')"),
        ("('', 'a')", "(NULL::VARCHAR, 'a')"),
        ("(chr(0) || 'a', 0)", "('a', 0)"),
        ("('a long text, one', 0)", "('a long text, two', 0)"),
        ("(0, 1)", "(NULL::INT, 1)"),
        ("(1, 2)", "(2, 1)"),
        ("(1, NULL::INT)", "(NULL::INT, 1)"),
        ("(0::BIGINT, 0)", f"({2**61 - 1}, 0)"),
        ("(0.3::DOUBLE, 0)", "(0.1::DOUBLE + 0.2::DOUBLE, 0)"),
        ("(123456789012345678.91, 0)", "(123456789012345678.92, 0)"),
        ("('infinity'::DATE, 0)", "(NULL::DATE, 0)"),
        ("(1, 10), (2, 20)", "(1, 20), (2, 10)"),
        ("(1, 0), (5, 0), (6, 0)", "(2, 0), (3, 0), (7, 0)"),
        ("(1, 1), (1, 1)", "(2, 2), (2, 2)"),
    ],
)
def test_other_content_differs(con, one, other):
    assert digest(con, table(one)) != digest(con, table(other))
    assert ids(con, table(one)) != ids(con, table(other))


def test_tables_that_differ_only_in_how_columns_combine_differ(con):
    corners = list(product((0, 1), repeat=4))
    even, odd = (", ".join(str(row) for row in corners if sum(row) % 2 == n) for n in (0, 1))
    assert digest(con, f"FROM (VALUES {even})") != digest(con, f"FROM (VALUES {odd})")


@pytest.mark.parametrize(
    "same",
    [
        "SELECT b, a FROM ({}) ORDER BY a DESC",
        "SELECT a::BIGINT AS a, b, 'f' AS source_file, a AS source_row FROM ({})",
        "SELECT *, NULL::DOUBLE AS x, NULL::INT[] AS y, NULL::VARCHAR AS unreadable_values FROM ({})",
    ],
)
def test_order_position_and_empty_columns_are_not_content(con, same):
    rows = table("(1, 'x'), (2, NULL)")
    assert (digest(con, same.format(rows)), ids(con, same.format(rows))) == (
        digest(con, rows),
        ids(con, rows),
    )


def test_unreadable_text_is_content_in_any_order(con):
    texts = '{"a": "x", "b": "y"}', '{"b":"y","a":"x"}', '{"a": "y", "b": "x"}'
    first, reordered, other = (ids(con, f"SELECT '{text}' AS unreadable_values") for text in texts)
    assert first == reordered != other


def test_digests_add_up(con):
    parts = "(1, 'x'), (-2, 'y')", "(3, 'z')"
    assert sum(digest(con, table(part)) for part in parts) == digest(con, table(", ".join(parts)))


def test_copies_of_a_row_are_numbered_by_position(con):
    rows = "(SELECT 'f' AS source_file, * FROM (VALUES (3, 'x'), (1, 'x'), (2, 'y')) AS given(source_row, a))"
    first, other, second = scalar(
        con, f"SELECT list({ROW_ID} ORDER BY source_row) FROM ({with_row_ids(con, rows)})"
    )
    assert second == f"{first}-2"
    assert "-" not in first + other


@pytest.mark.slow
def test_a_wide_table(con):
    wide = "SELECT " + ", ".join(f"{n} AS c{n}" for n in range(1100))
    assert digest(con, wide) != digest(con, wide.replace("1099 AS", "1 AS"))


def test_a_time_inside_a_list_has_the_same_text_in_every_zone():
    rows = "(VALUES ([{'at': TIMESTAMPTZ '2024-03-01 10:00+02', 'n': 1.5::DOUBLE}, NULL]), (NULL)) AS given(stops)"
    text = as_text("stops", column_types(connect(), rows)["stops"])
    in_utc = connect().execute(f"SELECT to_json(stops)::VARCHAR FROM {rows}").fetchall()
    assert connect(timezone="Asia/Tokyo").execute(f"SELECT {text} FROM {rows}").fetchall() == in_utc

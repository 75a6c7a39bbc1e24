"""Secrets come from the environment, and are hidden wherever they would be shown."""

import random
import string
from urllib.parse import unquote, urlsplit

import pytest

from cityflow_dq import secrets
from cityflow_dq.errors import UsageError, needs_extra
from cityflow_dq.places import shown
from cityflow_dq.secrets import escape_password, expand, mask, mask_address, with_password_variable


@pytest.fixture(autouse=True)
def nothing_given_out(monkeypatch):
    monkeypatch.setattr(secrets, "_given_out", {})


@pytest.mark.parametrize(
    "address",
    [
        "http://bob:hunter2@host/a.csv",
        "http:/bob:hunter2@host",
        "http//bob:hunter2@host",
        "http:bob:hunter2@host",
        "bob:hunter2@host",
        "/work/http:/bob:hunter2@host/a.csv",
        "postgresql://ann:42/hunter2@host/db",
        "https://ann:2024#hunter2@host/a.csv",
        "postgresql://host/shop?password=a&hunter2&table=a",
        "postgresql://:hunter2@host:5432/shop",
        "postgresql://bob@azure:hunter2@host/shop",
        "postgresql://bob:a/b?c#d@hunter2@host/shop",
        "postgresql://bob:/hunter2 and more@host/shop",
        "postgresql://host/shop?user=bob&password=hunter2&table=a",
        "https://hunter2@host/a.csv",
        "https://host/a.csv?X-Amz-Signature=hunter2",
        "https://host/a.csv?api_key=hunter2",
    ],
)
def test_a_password_is_masked_however_the_address_is_typed(address):
    masked = mask(f"Cannot read {address} today.")
    assert "hunter2" not in masked and "host" in masked and masked.endswith(" today.")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8080/a@b.csv",
        "http://localhost:8080: refused. Write to ann@example.org.",
        "s3://lake/orders/day=2024-01-01/a.parquet at 12:30:00",
        "postgresql://bob@host:5432/shop?table=a.b",
        "postgresql://bob:${PASSWORD}@host/shop",
        "postgresql://db:5432/shop?user=ann@azure&table=a",
        "mailtos://dq:${PASSWORD}@mail.example.com?to=oncall@example.com",
        'postgresql://db:5432/shop: authentication failed for user "ann@azure".',
    ],
)
def test_other_text_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ann:{}@host/db",
        "postgresql://ann:{}@host:5432/db?user=ann@azure&table=t",
        "https://ann.lee:{}@host/a.csv",
        "mailtos://ann:{}@host?to=bob@example.org",
    ],
)
def test_no_part_of_a_generated_password_is_shown(form):
    chance = random.Random(form)
    pieces = [
        *string.punctuation.replace("%", ""),
        *"@@//::??##  ",
        "42",
        "2024",
        "Zq",
        "é",
        "://",
        "ab=",
        "?ab=",
    ]
    for _ in range(500):
        password = (
            "".join(chance.choices(["", "42", "8080/"]) + chance.choices(pieces, k=chance.randint(2, 7)))
            + "Zq"
        )
        address, hidden = form.format(password), form.format("***")
        secrets._given_out.clear()
        assert with_password_variable(address, "PW") == form.format("${PW}")
        assert unquote(urlsplit(escape_password(address)).password) == password
        assert mask_address(address) == hidden and "ann:" not in shown(address)
        assert mask(f"Cannot read {expand(address)} today.") == f"Cannot read {hidden} today."


def test_an_expanded_value_is_shown_as_its_variable(monkeypatch):
    monkeypatch.setenv("WAREHOUSE", "postgresql://bob:postgres@host/shop")
    assert mask(expand("${WAREHOUSE}?schema=a")) == "${WAREHOUSE}?schema=a"
    assert mask('postgresql says: bad token "postgres"') == 'postgresql says: bad token "***"'


def test_a_password_from_a_variable_needs_no_escaping(monkeypatch):
    monkeypatch.setenv("PW", "p@ss/100%")
    address = expand("postgresql://bob:${PW}@host/shop")
    assert address == "postgresql://bob:p%40ss%2F100%25@host/shop"
    assert mask(f"{address} p@ss/100%") == "postgresql://bob:${PW}@host/shop ${PW}"


def test_a_missing_variable_is_named(monkeypatch):
    monkeypatch.delenv("LAKE", raising=False)
    with pytest.raises(UsageError, match=r"LAKE is not set, and s3://\$\{LAKE\}/a needs it"):
        expand("s3://${LAKE}/a")


def test_a_missing_extra_gives_the_command():
    with pytest.raises(UsageError, match=r'pip install "\.\[s3\]"'), needs_extra("s3", "Reading from S3"):
        import no_such_library  # noqa: F401

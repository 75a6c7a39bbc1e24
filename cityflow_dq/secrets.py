"""Take secrets from the environment, and keep them out of whatever is shown or stored."""

import os
import re
from urllib.parse import quote, unquote

from cityflow_dq.errors import UsageError

HIDDEN = "***"
_SHORTEST_SECRET = 4  # hiding every "1" or "eu" would garble a message and protect nothing
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NOT_A_PORT = r"(?!\d+(?:[/?#]|\W?(?:\s|$)))"
_PASSWORDS = [
    # After a scheme, however that is mistyped. The password may hold anything, even "@" and spaces.
    re.compile(rf"(\w(?::/+|//)[^\s:/\[]*+:){_NOT_A_PORT}(.{{1,500}}?)(?=@[^\s@]*+(?:\s|$))"),
    re.compile(rf"(\w:)(?!/){_NOT_A_PORT}(\S{{1,500}})(?=@\w)"),  # bob:password@host
    re.compile(r"(\bhttps?:/+)([^\s:/?#]+)(?=@[^\s:/@]+(?:[\s/]|:\d|$))", re.I),  # a token as the user
    re.compile(
        r"((?:password|passwd|pwd|secret|token|signature|[?&]sig|[?&][\w-]{0,20}key)=)([^\s&]+)", re.I
    ),
]
_given_out: dict[str, str] = {}  # each secret, and what stands for it


def unset_variables(text: str) -> list[str]:
    return [name for name in _VARIABLE.findall(text) if not os.environ.get(name, "").strip()]


def expand(text: str) -> str:
    """Replace each `${NAME}` by its value in the environment. From then on `mask` hides that value."""
    expanded = _VARIABLE.sub(_value, text)
    # A library's error may quote the password without its address.
    for pattern in _PASSWORDS:
        for _, password in pattern.findall(expanded):
            _given_out.setdefault(password, HIDDEN)
            _given_out.setdefault(unquote(password), HIDDEN)
    return expanded


def _value(variable: re.Match[str]) -> str:
    name, text = variable[1], variable.string
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"The environment variable {name} is not set, and {mask(text)} needs it. Set it.")
    _given_out[value] = variable[0]
    is_password = re.search(r"://[^/:]*:$", text[: variable.start()]) and text[variable.end() :][:1] == "@"
    if is_password:
        _given_out[value := _escaped(value)] = variable[0]
    return value


def _escaped(password: str) -> str:
    return quote(unquote(password, errors="surrogateescape"), safe="", errors="surrogateescape")


def escape_password(address: str) -> str:
    """Escape an "@" or "/" in the password, part of which a library would take for the host, and quote."""
    return _PASSWORDS[0].sub(lambda match: match[1] + _escaped(match[2]), address, count=1)


def with_password_variable(address: str, variable: str) -> str:
    """Put `${variable}` in the place of a password that was typed outright."""
    for pattern in _PASSWORDS[0], _PASSWORDS[3]:
        address = pattern.sub(
            lambda match: match[0] if _VARIABLE.fullmatch(match[2]) else f"{match[1]}${{{variable}}}", address
        )
    return address


def mask(text: str) -> str:
    """Hide the passwords in addresses, and write `${NAME}` for each value that `expand` gave out."""
    known = dict(_given_out)
    if found := [secret for secret in known if len(secret) >= _SHORTEST_SECRET and secret in text]:
        longest_first = "|".join(map(_whole, sorted(found, key=len, reverse=True)))
        text = re.sub(longest_first, lambda match: known[match[0]], text)
    for pattern in _PASSWORDS:
        text = pattern.sub(
            lambda match: match[0] if _VARIABLE.fullmatch(match[2]) else match[1] + HIDDEN, text
        )
    return text


def _whole(secret: str) -> str:
    """Match a secret, but not inside a longer word: the password "postgres" is not in "postgresql"."""
    before = "(?<![a-zA-Z])" if secret[0].isalpha() else ""
    after = "(?![a-zA-Z])" if secret[-1].isalpha() else ""
    return before + re.escape(secret) + after

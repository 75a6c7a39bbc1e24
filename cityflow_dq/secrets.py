"""Take secrets from the environment, and keep them out of whatever is shown or stored."""

import os
import re
from urllib.parse import quote, unquote

from cityflow_dq.errors import UsageError

HIDDEN = "***"
_SHORTEST_SECRET = 4  # hiding every "1" or "eu" would garble a message and protect nothing
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_ALREADY_HIDDEN = re.compile(r"\*\*\*|\$\{\w+\}")
# A scheme, however it is mistyped, and a user's name. The machine's own name or an IP address is no user.
_USER = r"\w(?::/+|//)(?!(?:localhost|\d+(?:\.\d+){3}):\d)[^\s:/\[]*+:"
_PORT = r"\d+(?:[/?#]|\W?(?:\s|$))"
_OPTION_WITH_AT = re.compile(r"\?(?:[a-z_]{2,}=[^&?]*&)*?[a-z_]{2,}=[^&@/?]*@[^&/?]*(?:&[^?]*)?$")
_PORT_AND_FILE = re.compile(r"\d+/[^@]*@[^/@]*\.(?:[ct]sv|parquet|jsonl?|xlsx|gz)(?:\?.*)?")  # 8080/a@b.csv
# In running text an address ends with the first word that has an "@". After a port, that must be its own word.
_ADDRESS_IN_TEXT = re.compile(rf"{_USER}(?:(?={_PORT})\S*|[^@\n]{{0,500}}@\S*)")
_SECRET_OPTION = r"(?:password|passwd|pwd|[?&]pass|secret|token|signature|[?&]sig|[?&][\w-]{0,20}key)="
_OPTION_IN_ADDRESS = re.compile(rf"({_SECRET_OPTION})((?:[^&]|&(?![\w-]+=))+)", re.IGNORECASE)
_OTHER_SECRETS = [
    re.compile(rf"(\w:)(?!/|{_PORT}|\*\*\*@|\$\{{\w+\}}@)(\S{{1,500}})(?=@\w)"),  # bob:password@host
    re.compile(
        r"(\bhttps?:/+)([^\s:/?#]+)(?=@[^\s:/@]+(?:[\s/]|:\d|$))", re.IGNORECASE
    ),  # a token as the user
    re.compile(rf"({_SECRET_OPTION})((?:[^\s&]|&(?![\w-]+=))+)", re.IGNORECASE),
]
_given_out: dict[str, str] = {}  # each secret, and what stands for it


def _split_at_password(address: str) -> tuple[str, str, str]:
    """Split one whole address into what precedes its password, the password, and what follows.

    A password may hold anything, so it runs to the last "@" that is not in an option such as `?to=ann@example.org`.
    """
    if not (user := re.search(_USER, address)) or _PORT_AND_FILE.fullmatch(address, user.end()):
        return address, "", ""
    rest = address[user.end() :]
    end = rest.rfind("@")
    if option := _OPTION_WITH_AT.search(rest):
        earlier = rest.rfind("@", 0, option.start())
        end = earlier if earlier >= 0 or re.match(_PORT, rest) else end
    return (address[: user.end()], rest[:end], rest[end:]) if end > 0 else (address, "", "")


def unset_variables(text: str) -> list[str]:
    return [name for name in _VARIABLE.findall(text) if not os.environ.get(name, "").strip()]


def expand(address: str) -> str:
    """Replace each `${NAME}` by its value. From then on `mask` hides that value, and the address's password."""
    expanded = _VARIABLE.sub(_value, address)
    before, password, after = _split_at_password(expanded)
    if password and not _VARIABLE.search(address):
        _given_out.setdefault(f":{password}@", f":{HIDDEN}@")
    # A library's error may quote a secret without its address.
    patterns = [*_OTHER_SECRETS, _OPTION_IN_ADDRESS]
    others = [secret for pattern in patterns for _, secret in pattern.findall(before + after)]
    for secret in filter(None, [password, *others]):
        for spelling in secret, unquote(secret), _escaped(secret):
            _given_out.setdefault(spelling, HIDDEN)
    return expanded


def _value(variable: re.Match[str]) -> str:
    name, text = variable[1], variable.string
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"The environment variable {name} is not set, and {mask(text)} needs it. Set it.")
    _given_out[value] = variable[0]
    if _split_at_password(text)[1] == variable[0]:
        _given_out[value := _escaped(value)] = variable[0]
    return value


def _escaped(password: str) -> str:
    return quote(unquote(password, errors="surrogateescape"), safe="", errors="surrogateescape")


def escape_password(address: str) -> str:
    """Escape an "@" or "/" in the password, part of which a library would take for the host, and quote."""
    before, password, after = _split_at_password(address)
    return before + _escaped(password) + after


def with_password_variable(address: str, variable: str) -> str:
    """Put `${variable}` in the place of a password that was typed outright."""
    stand_in = f"${{{variable}}}"
    return _OPTION_IN_ADDRESS.sub(lambda match: _hide(match, stand_in), _hide_password(address, stand_in))


def mask(text: str) -> str:
    """Hide the passwords in addresses, and write `${NAME}` for each value that `expand` gave out."""
    known = dict(_given_out)
    if found := [secret for secret in known if len(secret) >= _SHORTEST_SECRET and secret in text]:
        longest_first = "|".join(map(_whole, sorted(found, key=len, reverse=True)))
        text = re.sub(longest_first, lambda match: known[match[0]], text)
    text = _ADDRESS_IN_TEXT.sub(lambda match: _hide_password(match[0], HIDDEN), text)
    for pattern in _OTHER_SECRETS:
        text = pattern.sub(lambda match: _hide(match, HIDDEN), text)
    return text


def mask_address(address: str) -> str:
    """Mask text that is one whole address, whose password may therefore hold spaces."""
    return mask(_hide_password(address, HIDDEN))


def _hide_password(address: str, stand_in: str) -> str:
    before, password, after = _split_at_password(address)
    return before + stand_in + after if password and not _ALREADY_HIDDEN.fullmatch(password) else address


def _hide(match: re.Match[str], stand_in: str) -> str:
    return match[0] if _VARIABLE.fullmatch(match[2]) else match[1] + stand_in


def _whole(secret: str) -> str:
    """Match a secret, but not inside a longer word: the password "postgres" is not in "postgresql"."""
    before = "(?<![a-zA-Z])" if secret[0].isalpha() else ""
    after = "(?![a-zA-Z])" if secret[-1].isalpha() else ""
    return before + re.escape(secret) + after

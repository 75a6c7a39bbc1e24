"""Paths and addresses, as people give them."""

import os
import re
from pathlib import Path

from cityflow_dq.secrets import expand, mask, mask_address

# The second form is a password with an unescaped `/`, `?` or `#`.
_CREDENTIALS = re.compile(r"://[^/?#]*@|://[^/:?#[]*:(?!\d+(?:[/?#]|$))[^@]*@")


def absolute(path: str | Path, base: Path = Path()) -> Path:
    """Make a path absolute, and expand a `~`. Unlike `Path.expanduser`, this accepts a name such as `~$sales.xlsx`."""
    return (base / os.path.expanduser(path)).absolute()  # noqa: PTH111


def anchored(place: str | Path, base: Path = Path()) -> str:
    """Make a relative path absolute, in a `delta://` or `duckdb://` address too. Other addresses stay as they are."""
    text = str(place)
    if text.startswith("delta://"):
        return f"delta://{anchored(text.removeprefix('delta://'), base)}"
    if text.startswith("duckdb://"):
        path, query = split_address(text)
        return f"duckdb://{anchored(path, base)}{query}"
    if "://" in text or re.match(r"[a-zA-Z][\w+]+:/|\$\{", text):
        return text
    return os.path.normpath(absolute(text, base))


def is_url(place: str) -> bool:
    return expand(place).lower().startswith(("http://", "https://"))


def shown(url: str) -> str:
    """Give an address without its credentials, its query or a variable's value, which may be secret."""
    return mask(bare(mask_address(url)))


def bare(url: str) -> str:
    """Give an address without its credentials and query."""
    return re.split(r"[?#]", _CREDENTIALS.sub("://", url, count=1))[0]


def split_address(address: str) -> tuple[str, str]:
    """Split `duckdb://PATH?table=NAME` into its path and its query, which keeps its question mark."""
    path, *query = re.split(r"(?=\?\w+=)", address.partition("://")[2], maxsplit=1)
    return path, "".join(query)

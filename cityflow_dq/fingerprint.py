"""Short, stable digests of what something was built from."""

import hashlib
import json
from pathlib import Path

_ENCODER = json.JSONEncoder(default=str)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(_ENCODER.encode(parts).encode()).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

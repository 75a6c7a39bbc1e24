"""Look at and copy a home, in a folder or a bucket, as other tools do: without CityFlow DQ."""

import os
from functools import cache
from pathlib import Path
from uuid import uuid4

from cityflow_dq_tests.connectors import servers

_client_at = cache(servers.s3_client)


def _client():
    return _client_at(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))


def _prefix(home):
    return home.removeprefix(f"s3://{servers.BUCKET}/") + "/"


def keys(home):
    if isinstance(home, Path):
        return sorted(path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file())
    pages = _client().get_paginator("list_objects_v2").paginate(Bucket=servers.BUCKET, Prefix=_prefix(home))
    return sorted(
        each["Key"].removeprefix(_prefix(home)) for page in pages for each in page.get("Contents", ())
    )


def read(home, key):
    if isinstance(home, Path):
        return (home / key).read_bytes()
    return _client().get_object(Bucket=servers.BUCKET, Key=_prefix(home) + key)["Body"].read()


def write(home, key, content):
    if isinstance(home, Path):
        (home / key).parent.mkdir(parents=True, exist_ok=True)
        (home / key).write_bytes(content)
    else:
        _client().put_object(Bucket=servers.BUCKET, Key=_prefix(home) + key, Body=content)


def delete(home, key):
    if isinstance(home, Path):
        (home / key).unlink()
    else:
        _client().delete_object(Bucket=servers.BUCKET, Key=_prefix(home) + key)


def copy(home, target):
    for key in keys(home):
        if not key.startswith("dagster/"):
            write(target, key, read(home, key))
    return target


def copy_to_bucket(folder):
    return copy(folder, f"s3://{servers.BUCKET}/{uuid4().hex[:10]}")

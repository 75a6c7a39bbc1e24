"""Where partitions are built: in threads of this process, or on a Dask cluster. Both map `build_partition`."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

from cityflow_dq.engine.build import BuildInputs, StagedBuild, build_partition
from cityflow_dq.errors import UsageError, needs_extra
from cityflow_dq.sql import Connection, scratch_connection

logger = logging.getLogger(__name__)

WORKER_WAIT_SECONDS = 30
_POLL_SECONDS = 2
LOCAL_THREADS = 2  # DuckDB spreads each query over the cores; a second build fills the gaps between queries

Files = dict[Path, bytes]  # contents, by their path on the machine that sent them


@dataclass(frozen=True)
class Builder:
    """Starts builds, wherever they run."""

    start: Callable[[BuildInputs], Callable[[], StagedBuild]]  # gives a function that waits for the build
    ahead: int  # how many builds to keep under way


@contextmanager
def open_builder(con: Connection, dask_address: str | None = None) -> Iterator[Builder]:
    if dask_address:
        with _cluster(dask_address) as builder:
            yield builder
        return
    with con.cursor() as shared:
        pool = ThreadPoolExecutor(LOCAL_THREADS, thread_name_prefix="build")
        try:
            yield Builder(
                lambda inputs: pool.submit(build_partition, shared, inputs).result, 4 * LOCAL_THREADS
            )
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _cluster(address: str) -> Iterator[Builder]:
    with needs_extra("dask", "--dask"):
        from distributed import Client
    try:
        client = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        threads = _wait_for_workers(client, address)

        def start(inputs: BuildInputs) -> Callable[[], StagedBuild]:
            files = _read_files([*inputs.raw_files, *inputs.lookups.usable.values()])
            with warnings.catch_warnings():
                # Dask advises scattering, but scattered rows are lost with their worker.
                warnings.filterwarnings("ignore", "Sending large graph")
                future = client.submit(partial(_build_on_worker, inputs, files), key=f"build-{uuid4().hex}")
            return partial(_result, client, address, future, inputs)

        yield Builder(start, 2 * threads + 2)


def _wait_for_workers(client: Any, address: str) -> int:
    """Wait a while for the cluster to have a worker, saying so, and give the number of its threads."""
    if not client.nthreads():
        seconds = float(os.environ.get("CITYFLOW_DASK_WAIT_SECONDS") or WORKER_WAIT_SECONDS)
        logger.warning(
            "The Dask scheduler at %s has no workers. Waiting %g seconds for one.", address, seconds
        )
        try:
            client.wait_for_workers(1, timeout=seconds)
        except TimeoutError:
            raise UsageError(
                f"The Dask scheduler at {address} has no workers. Every finished partition is kept. "
                f"Start one with `dask worker {address}`, and run again."
            ) from None
    return int(sum(client.nthreads().values()))


def _result(client: Any, address: str, future: Any, inputs: BuildInputs) -> StagedBuild:
    """Wait for a build, for as long as the cluster has workers."""
    while True:
        try:
            build, files = cast(tuple[StagedBuild, Files], future.result(timeout=_POLL_SECONDS))
            here = _write_files(files, inputs.folder)
            return replace(
                build, inputs=inputs, files={name: here[path] for name, path in build.files.items()}
            )
        except TimeoutError:
            if future.status == "error":  # the build's own
                raise
            _wait_for_workers(client, address)


def _read_files(paths: Iterable[Path]) -> Files:
    return {path: path.read_bytes() for path in paths}


def _write_files(files: Files, folder: Path) -> dict[Path, Path]:
    """Write files that another machine sent, and say where each of them now is."""
    places = {path: folder / f"{uuid4().hex}-{path.name}" for path in files}
    for path, content in files.items():
        places[path].write_bytes(content)
    return places


def _build_on_worker(inputs: BuildInputs, files: Files) -> tuple[StagedBuild, Files]:
    """Build in the worker's own scratch folder. The rows come with the task and go back with its result."""
    with scratch_connection() as (con, folder):
        here = _write_files(files, folder)
        lookups = replace(
            inputs.lookups, usable={name: here[path] for name, path in inputs.lookups.usable.items()}
        )
        raw_files = [here[path] for path in inputs.raw_files]
        build = build_partition(con, replace(inputs, raw_files=raw_files, lookups=lookups, folder=folder))
        return build, _read_files(build.files.values())

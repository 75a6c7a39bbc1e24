"""Where days are built: in threads of this process, or on a Dask cluster. Both map `build_day`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from uuid import uuid4

from cityflow_dq.engine.build import Build, DayInputs, build_day
from cityflow_dq.errors import UsageError
from cityflow_dq.sql import Connection, connect

LOCAL_THREADS = 2  # DuckDB spreads each query over the cores; a second day fills the gaps between queries


@dataclass(frozen=True)
class Builder:
    start: Callable[[DayInputs], Callable[[], Build]]  # gives a function that waits for the build
    ahead: int  # how many days to keep under way


@contextmanager
def open_builder(con: Connection, dask_address: str | None = None) -> Iterator[Builder]:
    if dask_address:
        with _cluster(dask_address) as builder:
            yield builder
        return
    with con.cursor() as shared:
        pool = ThreadPoolExecutor(LOCAL_THREADS, thread_name_prefix="build")
        try:
            yield Builder(lambda inputs: pool.submit(build_day, shared, inputs).result, 4 * LOCAL_THREADS)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _cluster(address: str) -> Iterator[Builder]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError(
            '--dask needs the dask extra. In the project\'s folder, run: pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        threads = sum(client.nthreads().values())  # type: ignore[no-untyped-call]
        yield Builder(
            lambda inputs: client.submit(_build_on_worker, inputs, pure=False).result, 2 * threads + 2
        )


def _build_on_worker(inputs: DayInputs) -> Build:
    if not inputs.folder.exists():
        raise UsageError(
            f"A Dask worker cannot see {inputs.folder}. The workers must share the home's file system."
        )
    # A folder for each attempt, since a worker that was given up for dead may still be writing.
    folder = inputs.folder / uuid4().hex
    with connect(folder.with_suffix(".spill")) as con:
        return build_day(con, replace(inputs, folder=folder))

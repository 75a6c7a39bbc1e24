"""Start real processes, and SIGKILL one just before its nth change to a home's files."""

import multiprocessing
import os
import signal
import sys
from itertools import count
from pathlib import Path

from cityflow_dq_tests import homes

# How many kills at random moments each kind of home gets. `make soak` sets it, and then every boundary is tried.
SOAK_KILLS = int(os.environ.get("CITYFLOW_TEST_KILLS", "0"))

# They start quickly, being forked from one that has done the imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["cityflow_dq.orchestration.in_process", "cityflow_dq_tests.sales"])


def boundaries(step):
    """Count the boundaries to kill at: all of them in a soak, and otherwise a sample."""
    return count(1, 1 if SOAK_KILLS else step)


def _watch_folder(home, on_change):
    def watch(event, details):
        if event in ("os.rename", "os.remove") and str(home) in (
            target := str(details[event == "os.rename"])
        ):
            on_change(target)

    sys.addaudithook(watch)


def _watch_bucket(on_change):
    from cityflow_dq.store.bucket import BucketStore

    def watched(method, key_position):
        def call(*arguments, **options):
            on_change(f"/{arguments[key_position]}")
            return method(*arguments, **options)

        return call

    for name, key_position in {"put": 1, "create": 1, "delete": 1, "upload": 2, "copy": 2}.items():
        setattr(BucketStore, name, watched(getattr(BucketStore, name), key_position))


def _act_until(environment, home, boundary, action, arguments):
    os.environ.clear()
    os.environ.update(environment)
    seen = count(1)

    def on_change(target):
        # Staging, which nobody else sees, does not count as a change.
        if "/.work/" not in target and next(seen) == boundary:
            os.kill(os.getpid(), signal.SIGKILL)

    _watch_folder(home, on_change) if isinstance(home, Path) else _watch_bucket(on_change)
    sys.exit(getattr(action(*arguments), "exit_code", 0))


def start(home, boundary, action, *arguments):
    process = _PROCESSES.Process(
        target=_act_until, args=(dict(os.environ), home, boundary, action, arguments)
    )
    process.start()
    return process


def end_leases(home):
    """Stand in for the seconds after which a killed process's leases in a bucket run out."""
    for key in [] if isinstance(home, Path) else homes.keys(f"{home}/.work"):
        homes.write(home, f".work/{key}", b"")


def was_killed(home, boundary, action, *arguments):
    """False if the action ended before it came to that boundary."""
    process = start(home, boundary, action, *arguments)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    end_leases(home)
    return process.exitcode != 0

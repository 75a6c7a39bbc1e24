"""Start real processes, and SIGKILL one just before its nth change to a home's files."""

import multiprocessing
import os
import signal
import sys
from itertools import count

# They start quickly, being forked from one that has done the imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["cityflow_dq.orchestration.in_process", "cityflow_dq_tests.sales"])


def _act_until(home, boundary, action, arguments):
    """Staging, which nobody else sees, does not count as a change."""
    seen = count(1)

    def watch(event, details):
        if event in ("os.rename", "os.remove"):
            target = str(details[event == "os.rename"])
            visible = str(home) in target and "/.work/" not in target
            if visible and next(seen) == boundary:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    sys.exit(getattr(action(*arguments), "exit_code", 0))


def start(home, boundary, action, *arguments):
    process = _PROCESSES.Process(target=_act_until, args=(home, boundary, action, arguments))
    process.start()
    return process


def was_killed(home, boundary, action, *arguments):
    """False if the action ended before it came to that boundary."""
    process = start(home, boundary, action, *arguments)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0

"""Run a command and write what it used to a file. Arguments: FILE COMMAND...

This is a small process of its own because a child's peak memory starts at its parent's.
"""

import os
import sys
import time

report, *command = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
wall = time.perf_counter() - start
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(report, "w") as file:  # noqa: PTH123
    print(wall, usage.ru_utime + usage.ru_stime, peak_bytes, file=file)
sys.exit(os.waitstatus_to_exitcode(status))

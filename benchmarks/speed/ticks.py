"""Print the seconds that an idle tick of a home's file sensor takes. Argument: HOME.

Dagster keeps definitions loaded between ticks, so unlike a command a tick is timed from inside its process.
"""

import sys
import time
from statistics import median

from dagster import DagsterInstance, build_sensor_context

from cityflow_dq import build_definitions

TIMED_TICKS = 20


def main(home: str) -> None:
    repository = build_definitions(home=home).get_repository_def()
    sensor = next(each for each in repository.sensor_defs if each.name.endswith("_file_sensor"))
    cursor, seconds = None, []
    with DagsterInstance.from_config(f"{home}/dagster") as instance:
        for _ in range(1 + TIMED_TICKS):  # the first plans every partition, and finds that there is no work
            began = time.perf_counter()
            tick = sensor.evaluate_tick(build_sensor_context(instance, cursor, repository_def=repository))
            seconds.append(time.perf_counter() - began)
            cursor = tick.cursor
            if tick.run_requests:
                sys.exit("The sensor asked for a run, so it is not idle.")
    print(median(seconds[1:]))


if __name__ == "__main__":
    main(sys.argv[1])

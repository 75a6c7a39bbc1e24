"""Time CityFlow DQ and its peers, and print the results as Markdown.

Fails if two implementations give different counts. A missed target is only reported.
"""

import argparse
from pathlib import Path

from benchmarks.speed.growth import FEW_FILES
from benchmarks.speed.jobs import JOBS
from benchmarks.speed.measure import say
from benchmarks.speed.report import markdown
from benchmarks.speed.workspace import Workspace, remove

MIN_ROWS = 10_000  # so that every day has some


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)} (default: all)")
    parser.add_argument("--rows", type=int, default=2_964_624, help="in a month (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3, help="timed rounds (default: %(default)s)")
    parser.add_argument("--years", type=int, default=10, help="of history (default: %(default)s)")
    parser.add_argument("--files", type=int, default=1000, help="of three rows (default: %(default)s)")
    parser.add_argument("--release", type=Path, help="a checkout of a release, to time beside this one")
    parser.add_argument(
        "--work", type=Path, default="build/bench", help="keeps the data and the peers (default: %(default)s)"
    )
    options = parser.parse_args()
    names = dict.fromkeys(options.jobs or JOBS)
    if unknown := [name for name in names if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]}; choose from {', '.join(JOBS)}")
    if options.rows < MIN_ROWS or min(options.repeats, options.years) < 1:
        parser.error(f"--rows must be at least {MIN_ROWS}, and --repeats and --years at least 1")
    if options.files <= FEW_FILES:
        parser.error(f"--files must be more than {FEW_FILES}")
    if (release := options.release and options.release.resolve()) and not (release / "cityflow_dq").is_dir():
        parser.error(f"{release} is not a checkout of CityFlow DQ")

    work = Workspace(
        options.work.resolve(), options.rows, options.repeats, options.years, options.files, release
    )
    outcomes = {}
    try:
        for name in names:
            say(name)
            remove(work.scratch(""))
            outcomes[name] = JOBS[name](work)
    finally:
        if outcomes:  # a late failure does not cost the jobs that finished
            print(markdown(outcomes, work))


if __name__ == "__main__":
    main()

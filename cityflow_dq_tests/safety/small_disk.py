"""Run commands with the home on a small or read-only file system, in a mount namespace of their own."""

import shutil
import subprocess

import pytest

from cityflow_dq_tests.trips import COMMAND

PRIVATE = ["unshare", "--map-root-user", "--mount"]
# The home is copied onto the small disk, and whatever the command leaves of it is copied back.
_SMALL = """set -e; home=$1 free_kb=$2; shift 2
mv "$home" "$home.kept"; mkdir "$home"; mount -t tmpfs -o size=50m tmpfs "$home"; cp -a "$home.kept/." "$home"
head -c $(( ($(df -k --output=avail "$home" | tail -1) - free_kb) * 1024 )) /dev/zero > "$home/filler"
status=0; "$@" || status=$?
rm -r "$home/filler" "$home.kept"; cp -a "$home" "$home.kept"; exit $status"""
_READ_ONLY = 'set -e; mount --bind -o ro "$1" "$1"; shift; "$@"'


def _run(script, *arguments):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE, "true"], capture_output=True).returncode:
        pytest.skip("a private file system needs Linux's user namespaces")
    command = [*PRIVATE, "sh", "-c", script, "sh", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def on_small_disk(project, free_kb, *arguments):
    done = _run(_SMALL, project.home, free_kb, *COMMAND, *arguments, *project.options)
    project.home.rmdir()
    project.home.with_suffix(".kept").rename(project.home)
    return done


def read_only(project, *arguments):
    return _run(_READ_ONLY, project.home, *COMMAND, *arguments, *project.options)

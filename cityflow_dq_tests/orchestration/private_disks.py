"""A Dagster run launcher that, like Kubernetes, gives each run an empty disk and throws it away afterwards."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from dagster._core.launcher import RunLauncher
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import ConfigurableClass


class PrivateDiskLauncher(RunLauncher, ConfigurableClass):
    def __init__(self, inst_data=None):
        super().__init__()
        self._inst_data = inst_data

    @property
    def inst_data(self):
        return self._inst_data

    @classmethod
    def config_type(cls):
        return {}

    @classmethod
    def from_config_value(cls, inst_data, config_value):
        return cls(inst_data)

    def launch_run(self, context):
        disk = mkdtemp(prefix="worker-")
        shutil.copy(Path(os.environ["DAGSTER_HOME"], "dagster.yaml"), disk)
        folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR", "DAGSTER_HOME"), disk)
        run = ExecuteRunArgs(context.job_code_origin, context.dagster_run.run_id, instance_ref=None)
        script = '"$@"; rm -r "$HOME"'
        command = [sys.executable, "-m", *run.get_command_args()]  # `dagster` may not be on the PATH
        subprocess.Popen(["sh", "-c", script, "sh", *command], cwd=disk, env=os.environ | folders)

    def terminate(self, run_id):
        return False

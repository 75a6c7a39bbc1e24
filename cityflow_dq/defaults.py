"""Defaults that `--help` shows, and so must be had without loading anything else."""

DEFAULT_HOME = "cityflow_home"
DEFAULT_DEMO_HOME = "cityflow_demo"
DEFAULT_CONTRACT = "yellow"

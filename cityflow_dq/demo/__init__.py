"""Synthetic taxi trips and zones, for the demo and the benchmark. No row or name is a real one."""

from cityflow_dq.demo.synthetic import write_demo_source, write_month
from cityflow_dq.demo.zones import write_zones

__all__ = ["write_demo_source", "write_month", "write_zones"]

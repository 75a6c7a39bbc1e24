"""The defaults that `--help` shows. They are apart so that it need not load the rest of the package."""

DEFAULT_HOME = "cityflow_home"
DEFAULT_DEMO_HOME = "cityflow_demo"
DEFAULT_CONTRACT = "yellow"

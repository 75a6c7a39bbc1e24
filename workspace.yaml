load_from:
  - python_module: cityflow_dq.definitions

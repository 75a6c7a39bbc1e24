# For plain `dagster dev` in this folder. Without it, Dagster would send telemetry.
telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO
instance_class:
  module: cityflow_dq.orchestration.storage
  class: CityFlowInstance

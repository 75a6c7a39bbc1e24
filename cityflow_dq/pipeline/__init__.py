"""From source files to published days: plan, build, judge and commit. It knows nothing of Dagster."""

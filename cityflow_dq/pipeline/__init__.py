"""From a source to builds in service: take a snapshot, plan, build, judge and commit."""

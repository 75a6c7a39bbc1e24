"""Read what Dagster recorded."""

from dagster import AssetCheckKey, AssetKey, AssetRecordsFilter


def evaluations(instance, asset, name):
    """Newest first."""
    history = instance.event_log_storage.get_asset_check_execution_history(
        AssetCheckKey(AssetKey(asset), name), 99
    )
    return [record.evaluation for record in history if record.status.value != "PLANNED"]


def materializations(instance, asset):
    found = instance.fetch_materializations(AssetRecordsFilter(AssetKey(asset)), 99, ascending=True)
    return [record.asset_materialization for record in found.records]


def observations(instance, asset):
    """Newest first."""
    return [record.asset_observation for record in instance.fetch_observations(AssetKey(asset), 99).records]


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}


def failure_of(result):
    failure = result.get_step_failure_events()[0].step_failure_data
    assert failure.user_failure_data, failure.error.to_string()
    return failure.user_failure_data.description

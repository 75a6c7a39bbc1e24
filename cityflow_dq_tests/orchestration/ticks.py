"""The schedule and the sensors, a tick at a time."""

from datetime import UTC, date, datetime
from unittest.mock import patch

from dagster import build_schedule_context, build_sensor_context

from cityflow_dq.days import days_between


class Ticks:
    """Keeps one loading of the definitions and each sensor's cursor, as the daemon does."""

    def __init__(self, shop, instance, defs=None, **options):
        self.instance, self.cursors = instance, {}
        self.repository = (defs or shop.definitions(**options)).get_repository_def()

    def sensor(self, name="orders_file_sensor"):
        context = build_sensor_context(self.instance, self.cursors.get(name), repository_def=self.repository)
        tick = self.repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = tick.cursor
        return tick

    def status(self):
        """The results that the status sensor has news of, by name."""
        events = self.sensor("orders_status_sensor").asset_events
        for event in events:
            self.instance.report_runless_asset_event(event)
        return {event.check_name: event for event in events}

    def schedule(self):
        context = build_schedule_context(None, datetime.now(UTC), repository_def=self.repository)
        with patch.object(type(context), "instance", self.instance):  # it would open a stored one again
            return self.repository.get_schedule_def("orders_daily_schedule").evaluate_tick(context)

    def days(self, tick):
        bounds = [
            [value for tag, value in each.tags.items() if _names_days(tag)] for each in tick.run_requests
        ]
        days = [sorted(map(date.fromisoformat, "..".join(each).split(".."))) for each in bounds if each]
        return [days_between(each[0], each[-1]) for each in days]

    def launch(self, tick):
        for request in tick.run_requests:
            job = self.repository.get_job(self.repository.get_sensor_def("orders_file_sensor").job_name)
            if request.asset_check_keys:
                job = job.get_subset(
                    asset_selection=set(), asset_check_selection=set(request.asset_check_keys)
                )
            job.execute_in_process(instance=self.instance, tags=request.tags, raise_on_error=False)
        return self.days(tick)


def _names_days(tag):
    return "partition" in tag or tag == "cityflow/days"

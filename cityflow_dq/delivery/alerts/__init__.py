"""Alerts: what each route is owed, worked out from what the home holds, and sent through Apprise."""

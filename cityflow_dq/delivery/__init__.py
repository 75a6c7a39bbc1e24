"""Pass on what a home publishes: copies to a destination, and alerts to people."""

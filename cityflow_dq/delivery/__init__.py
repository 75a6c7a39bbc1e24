"""What follows the change log: local files and views, destinations and alerts."""

"""Work out which alerts each route has not had yet, and send them through Apprise."""

"""The web console: pages over the same desk and permissions as the API."""

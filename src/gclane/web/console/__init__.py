"""The console: HTML pages over the same service as the API."""

"""The HTTP door onto the service, and its client."""

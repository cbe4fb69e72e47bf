"""Installing gclane as a systemd service, and taking it off a box again."""

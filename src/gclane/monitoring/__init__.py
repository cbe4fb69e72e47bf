"""Metrics, the webhook, and watching for gcs that gclane did not start."""

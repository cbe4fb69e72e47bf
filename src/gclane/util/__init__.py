"""Helpers that know nothing of Git or of jobs."""

"""Purge: an account is locked out, and then deleted."""

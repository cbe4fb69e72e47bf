"""Repair: rebuild what can be derived, salvage what is readable, and find what is missing."""

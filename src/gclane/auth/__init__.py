"""Callers, their rights and their tokens."""

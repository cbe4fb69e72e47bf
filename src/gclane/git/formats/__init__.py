"""Readers of Git's own files. They start no Git."""

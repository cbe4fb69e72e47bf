"""Inspect: what a repository's bytes are, and what keeps them."""

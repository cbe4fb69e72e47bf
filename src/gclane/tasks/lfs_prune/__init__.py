"""Freeing the LFS files that no pointer of the box names."""

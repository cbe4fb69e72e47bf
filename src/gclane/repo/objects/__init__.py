"""A repository's object files: reading, verifying, writing and removing them."""

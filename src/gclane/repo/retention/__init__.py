"""What a repository has lost, and whether it may lose objects."""

"""Taking snapshots, verifying them, and restoring repositories or the whole instance."""

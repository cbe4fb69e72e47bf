"""Finding the repositories that need work, and queueing it."""

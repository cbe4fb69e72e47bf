"""Finding damage, and recording it."""

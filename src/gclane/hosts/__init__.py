"""All that is true of one Git host only."""

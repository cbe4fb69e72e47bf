"""Check: finding damage, and recording it."""

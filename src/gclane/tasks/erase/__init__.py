"""Finding every copy of an object in the root, and erasing it."""

"""Moving objects between packs, and writing the indexes. It deletes no object."""

"""One repository on disk: names, config, packs, limbo, locks and loans. Knows no jobs."""

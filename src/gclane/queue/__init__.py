"""Jobs, kinds, the worker and the stores. Knows nothing of Git or HTTP."""

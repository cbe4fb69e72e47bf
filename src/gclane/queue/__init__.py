"""Job order, deduplication, the worker and the box lock. Knows no Git and no HTTP."""

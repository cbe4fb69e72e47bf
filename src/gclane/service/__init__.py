"""One box put together: settings, catalogue, schedule, history, tokens."""

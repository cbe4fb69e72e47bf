"""What an account is, and how to lock and empty one, on each host."""

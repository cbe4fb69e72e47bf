"""Share: forks hard-link one base pack of their common history."""

"""The folder that holds the repositories: their names, and who borrows from whom."""

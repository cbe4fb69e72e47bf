"""A repository's refs and reflogs, and the history that they reach."""

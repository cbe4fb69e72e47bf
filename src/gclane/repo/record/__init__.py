"""gclane's record of a repository: the private folder `gclane` in its Git folder."""

"""The kinds of job. `registry` lists them."""

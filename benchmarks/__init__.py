"""gclane beside its peers. Each module has `run() -> list[Figure]`."""

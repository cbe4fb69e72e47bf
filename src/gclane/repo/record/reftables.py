"""Finding damaged reftables. Git may read one as empty and say nothing, and only its footer has a checksum.

A table is never changed once written, so the record keeps a digest of each.
"""

from gclane.git.formats.reftable import has_reftable, table_digests
from gclane.repo.record import files as record
from gclane.repo.record.losses import SEEN


def bad_tables(git_dir: str) -> list[str]:
    """The reftables that are unreadable or differ from their digest. With no table, tables.list."""
    if not has_reftable(git_dir):
        return []
    digests = table_digests(git_dir)
    known: dict[str, object] = {}
    for file in (SEEN, "covered.json"):
        stored = record.read_json(git_dir, file).get("tables")
        if isinstance(stored, dict):
            known |= stored
    bad = [name for name, digest in digests.items() if digest is None or known.get(name, digest) != digest]
    return bad if digests else ["tables.list"]

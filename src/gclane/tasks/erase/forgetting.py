"""Taking erased ids out of the jobs and the history, since a short secret can be guessed from its id."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence

from gclane.db.database import EVERY_KIND, Database, Query

_COLUMNS = ("subject", "order_json", "report_json", "error")
# A gc or a check that went well names no object, and those are nearly all the rows.
_MAY_NAME = "lane = :lane AND (kind NOT IN ('gc', 'check') OR state = 'failed')"
# A job that has yet to run needs its ids. Under the box lock, the find or erase that runs is the caller.
_HAS_RUN = "state <> 'queued'"


def without_ids(text: str, ids: Sequence[str]) -> str:
    """The text with zeros for these sorted ids. The start of one counts if it is a whole string of JSON."""

    def blanked(found: re.Match[str]) -> str:
        at = bisect_left(ids, found[0])
        return "0" * len(found[0]) if at < len(ids) and ids[at].startswith(found[0]) else found[0]

    return re.sub(r'[0-9a-f]{40,64}|(?<=")[0-9a-f]{7,39}(?=")', blanked, text)


def forget_ids(database: Database, ids: Collection[str]) -> None:
    ordered = sorted(ids)

    def forget(query: Query) -> None:
        for id in ordered:
            query("DELETE FROM unnamed_files WHERE lane = :lane AND :id IN (id, lfs_id)", id=id)
        for table in ("jobs", "history"):
            columns = ", ".join(_COLUMNS)
            for row in query(f"SELECT kind, number, {columns} FROM {table} WHERE {_MAY_NAME} AND {_HAS_RUN}"):
                values = {key: row[key] and without_ids(row[key], ordered) for key in _COLUMNS}
                if any(values[key] != row[key] for key in _COLUMNS):
                    changes = ", ".join(f"{key} = :{key}" for key in _COLUMNS)
                    which = "lane = :lane AND kind = :kind AND number = :number"
                    query(
                        f"UPDATE {table} SET {changes} WHERE {which}",
                        **values,
                        kind=row["kind"],
                        number=row["number"],
                    )

    database.write(forget, announce=EVERY_KIND)
    database.drop_old_values()

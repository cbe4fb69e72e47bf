-- Files whose last commits an erase has taken. Only this still says at which path they were.
CREATE TABLE unnamed_files (
    lane TEXT NOT NULL,
    id TEXT NOT NULL,
    path TEXT NOT NULL,
    repo TEXT NOT NULL,
    lfs_id TEXT,
    size BIGINT NOT NULL,
    committed_at BIGINT NOT NULL,
    PRIMARY KEY (lane, id, repo)
);

-- Tokens, sign-in codes and console sessions. Only a hash of each secret is kept.
CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL CHECK (kind IN ('token', 'code', 'session')),
    digest TEXT NOT NULL UNIQUE,
    lane TEXT NOT NULL,
    -- NULL for an admin.
    account TEXT,
    label TEXT NOT NULL,
    -- The token that a session was opened with, and that it ends with.
    parent TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION
);

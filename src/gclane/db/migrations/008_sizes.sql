-- Sizes over time. A row is one repository's, or the disk's under the name "/".
CREATE TABLE sizes (
    lane TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Of its Git folder, by which the row follows a rename.
    inode TEXT NOT NULL,
    -- [[TIME, BYTES], ...], oldest first. A repository has a point only where its size had changed.
    points_json TEXT NOT NULL,
    PRIMARY KEY (lane, name)
);

-- What the webhook was last told unasked, so that a restart or a second server does not say it again.
CREATE TABLE announcements (
    lane TEXT NOT NULL,
    topic TEXT NOT NULL,
    said TEXT NOT NULL,
    PRIMARY KEY (lane, topic)
);

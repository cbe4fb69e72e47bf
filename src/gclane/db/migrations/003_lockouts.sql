-- One row for each account that a purge has locked out. It is written before the change it describes.
CREATE TABLE lockouts (
    lane TEXT NOT NULL,
    account TEXT NOT NULL,
    forge TEXT NOT NULL,
    asked_by TEXT NOT NULL,
    -- What to put back, in the forge's own terms.
    changes_json TEXT NOT NULL,
    -- Something may be gone, so the only way out is forward.
    deleting INTEGER NOT NULL,
    -- Its job has ended and left this behind.
    stranded INTEGER NOT NULL,
    PRIMARY KEY (lane, account)
);

-- The settings of each process that asked for the job, which whoever runs it must not weaken.
-- NULL if they are not known.
ALTER TABLE jobs ADD COLUMN terms_json TEXT;

-- The names in the preview that was confirmed. NULL if the purge was asked for without one.
ALTER TABLE lockouts ADD COLUMN previewed_json TEXT;

-- What earlier purges left to the next account of the same name.
DELETE FROM credentials WHERE EXISTS (
    SELECT 1 FROM history WHERE history.lane = credentials.lane AND history.kind = 'purge'
    AND history.subject = credentials.account AND state = 'done' AND finished_at >= credentials.created_at
);

UPDATE jobs SET subject = '/purged/' || subject WHERE EXISTS (
    SELECT 1 FROM history AS purge WHERE purge.lane = jobs.lane AND purge.kind = 'purge'
    AND purge.state = 'done' AND purge.finished_at >= jobs.finished_at
    AND substr(jobs.subject, 1, length(purge.subject) + 1) = purge.subject || '/'
);

UPDATE history SET subject = '/purged/' || subject WHERE EXISTS (
    SELECT 1 FROM history AS purge WHERE purge.lane = history.lane AND purge.kind = 'purge'
    AND purge.state = 'done' AND purge.finished_at >= history.finished_at
    AND substr(history.subject, 1, length(purge.subject) + 1) = purge.subject || '/'
);

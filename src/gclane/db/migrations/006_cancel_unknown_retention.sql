-- A queued gc with no stored retention would run under settings that nobody chose for it, so it is cancelled.
-- Only a command or a server has a purge queue. A library's queue stores no retention, and keeps its jobs.
CREATE TABLE cancelled AS
SELECT lane, number, row_number() OVER (PARTITION BY lane ORDER BY number) AS place FROM jobs
WHERE kind = 'gc' AND state = 'queued' AND terms_json IS NULL
AND lane IN (SELECT lane FROM lines WHERE kind = 'purge');

UPDATE jobs SET state = 'cancelled', ticket = NULL, cancelling = 0, waiting_for = NULL, finished_at = :now,
    error = 'It was queued before an upgrade, with settings that are not known. Ask for it again.',
    finish = lines.last_finish + cancelled.place
FROM cancelled, lines
WHERE jobs.kind = 'gc' AND jobs.lane = cancelled.lane AND jobs.number = cancelled.number
AND lines.kind = 'gc' AND lines.lane = cancelled.lane;

INSERT INTO history (lane, kind, number, subject, state, order_json, asked_by_json, error, enqueued_at, finished_at)
SELECT lane, kind, number, subject, state, order_json, asked_by_json, error, enqueued_at, finished_at
FROM jobs JOIN cancelled USING (lane, number) WHERE kind = 'gc';

UPDATE lines SET last_finish = last_finish + (SELECT count(*) FROM cancelled WHERE lane = lines.lane),
    last_number = coalesce(
        (SELECT max(number) FROM jobs WHERE lane = lines.lane AND kind = 'gc' AND number > lines.last_number),
        last_number
    )
WHERE kind = 'gc' AND lane IN (SELECT lane FROM cancelled);

-- The jobs that stay hold consecutive tickets again.
UPDATE jobs SET ticket = queued.place
FROM (
    SELECT lane, number, row_number() OVER (PARTITION BY lane ORDER BY ticket) AS place FROM jobs
    WHERE kind = 'gc' AND ticket IS NOT NULL
) AS queued
WHERE jobs.kind = 'gc' AND jobs.lane = queued.lane AND jobs.number = queued.number;

DROP TABLE cancelled;

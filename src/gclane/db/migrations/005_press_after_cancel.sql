-- A job that is being cancelled takes no more presses, so its subject can have a new job behind it.
DROP INDEX one_live_job_per_subject;

CREATE UNIQUE INDEX one_live_job_per_subject ON jobs (lane, kind, subject) WHERE finish IS NULL AND cancelling = 0;

-- One row for each queue. A change to its jobs locks this row first, so changes take turns.
CREATE TABLE lines (
    lane TEXT NOT NULL,
    kind TEXT NOT NULL,
    paused INTEGER NOT NULL DEFAULT 0,
    -- The highest number in use when a job last ended, so that forgetting a job frees no number.
    last_number BIGINT NOT NULL DEFAULT 0,
    last_finish BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (lane, kind)
);

CREATE TABLE jobs (
    lane TEXT NOT NULL,
    kind TEXT NOT NULL,
    number BIGINT NOT NULL,
    subject TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('queued', 'running', 'done', 'failed', 'cancelled')),
    -- The queued jobs of a line hold consecutive tickets, so a position is a subtraction.
    ticket BIGINT CHECK ((ticket IS NOT NULL) = (state = 'queued')),
    cancelling INTEGER NOT NULL DEFAULT 0,
    order_json TEXT NOT NULL,
    asked_by_json TEXT NOT NULL,
    progress_json TEXT,
    waiting_for TEXT,
    report_json TEXT,
    error TEXT,
    error_code TEXT,
    enqueued_at DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION,
    finished_at DOUBLE PRECISION,
    -- The order in which jobs ended, which a clock that steps back cannot give.
    finish BIGINT,
    PRIMARY KEY (lane, kind, number)
);

CREATE UNIQUE INDEX one_live_job_per_subject ON jobs (lane, kind, subject) WHERE finish IS NULL;
CREATE UNIQUE INDEX one_running_job_per_line ON jobs (lane, kind) WHERE state = 'running';
CREATE INDEX queued_jobs ON jobs (lane, kind, ticket) WHERE ticket IS NOT NULL;
CREATE INDEX cancelling_jobs ON jobs (lane, kind) WHERE cancelling = 1;
CREATE INDEX finished_jobs_by_subject ON jobs (lane, kind, subject, number) WHERE finish IS NOT NULL;
CREATE INDEX finished_jobs_by_time ON jobs (lane, kind, finished_at) WHERE finish IS NOT NULL;

-- The long record. A job is copied here by the transaction that ends it.
CREATE TABLE history (
    lane TEXT NOT NULL,
    kind TEXT NOT NULL,
    number BIGINT NOT NULL,
    subject TEXT NOT NULL,
    state TEXT NOT NULL,
    order_json TEXT NOT NULL,
    asked_by_json TEXT NOT NULL,
    report_json TEXT,
    error TEXT,
    error_code TEXT,
    enqueued_at DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION,
    finished_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (lane, kind, number)
);

CREATE INDEX history_by_time ON history (lane, finished_at);
CREATE INDEX history_by_subject ON history (lane, kind, subject, number);

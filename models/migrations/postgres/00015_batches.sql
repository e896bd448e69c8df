-- +goose Up

-- What each run has used of its budgets, so that a step need not count the ones before it.
CREATE TABLE run_totals (
    run_id TEXT COLLATE "C" NOT NULL,
    tool   TEXT NOT NULL,
    calls  BIGINT NOT NULL,
    parked BIGINT NOT NULL,
    PRIMARY KEY (run_id, tool)
);
INSERT INTO run_totals
SELECT run_id, tool,
    COUNT(*) FILTER (WHERE status NOT IN ('denied', 'rejected', 'expired', 'cancelled', 'stale')), COUNT(*) FILTER (WHERE parked_at <> 0)
FROM actions WHERE run_id <> '' AND authorized_at <> 0 GROUP BY run_id, tool;

-- The tallies of `over` rules, added up by slices of time of about a second, two minutes and five hours.
CREATE TABLE bucket_totals (
    bucket   TEXT NOT NULL,
    shift    BIGINT NOT NULL,
    slice    BIGINT NOT NULL,
    currency TEXT NOT NULL,
    tool     TEXT NOT NULL,
    profile  TEXT NOT NULL,
    count    BIGINT NOT NULL,
    high     BIGINT NOT NULL,
    low      BIGINT NOT NULL,
    PRIMARY KEY (bucket, shift, slice, currency, tool, profile)
);
INSERT INTO bucket_totals
SELECT bucket, shift, tallies.authorized_at >> shift, currency, tool, profile, COUNT(*), SUM(amount_minor >> 24), SUM(amount_minor & 16777215)
FROM tallies JOIN actions ON actions.id = action_id CROSS JOIN (SELECT 20 AS shift UNION SELECT 27 UNION SELECT 34) AS shifts
WHERE status IN ('pending', 'approved', 'running', 'succeeded', 'unknown') GROUP BY 1, 2, 3, 4, 5, 6;

-- These find a run's repeats and its progress without reading its other steps.
CREATE INDEX actions_run_calls ON actions (run_id, fingerprint, step) WHERE run_id <> '';
CREATE INDEX actions_run_steps ON actions (run_id, step) WHERE run_id <> '';
CREATE INDEX actions_run_rejections ON actions (run_id, finished_at) WHERE run_id <> '' AND status = 'rejected';

-- A large argument or target, which revisions and payloads refer to.
CREATE TABLE large_values (
    digest    TEXT PRIMARY KEY,
    action_id TEXT COLLATE "C" NOT NULL,
    body      BYTEA NOT NULL
);
CREATE INDEX large_values_action ON large_values (action_id);

-- An action's row passes the usual 2 KB once it has a call, and would be compressed again at each later change.
ALTER TABLE actions SET (toast_tuple_target = 4080);

-- All of this is derived from the actions. Workers make it again once segments is emptied.

-- +goose Up

CREATE TABLE segments (
    first_id TEXT PRIMARY KEY,
    end_id   TEXT NOT NULL,
    size     INTEGER NOT NULL,
    stale    BOOLEAN NOT NULL,
    built_at BIGINT NOT NULL
);

CREATE TABLE segment_totals (
    segment      TEXT NOT NULL REFERENCES segments ON DELETE CASCADE,
    currency     TEXT NOT NULL,
    status       TEXT NOT NULL,
    tool         TEXT NOT NULL,
    agent        TEXT NOT NULL,
    count        INTEGER NOT NULL,
    high         BIGINT NOT NULL,
    low          BIGINT NOT NULL,
    least_amount BIGINT NOT NULL,
    most_amount  BIGINT NOT NULL,
    PRIMARY KEY (currency, status, tool, agent, segment)
) WITHOUT ROWID;
CREATE INDEX segment_totals_segment ON segment_totals (segment);

CREATE TABLE segment_reviews (
    segment TEXT PRIMARY KEY REFERENCES segments ON DELETE CASCADE,
    figures BLOB NOT NULL
);

CREATE TABLE segment_sieves (
    segment TEXT NOT NULL REFERENCES segments ON DELETE CASCADE,
    part    INTEGER NOT NULL,
    bits    BLOB NOT NULL,
    PRIMARY KEY (part, segment)
);
CREATE INDEX segment_sieves_segment ON segment_sieves (segment);

CREATE TABLE segment_cursors (
    singleton INTEGER PRIMARY KEY CHECK (singleton = 1),
    position  BIGINT NOT NULL
);

DROP INDEX IF EXISTS actions_census;

-- Without status in front, SQLite prefers actions_status, and reads every open action to find one that is late.
DROP INDEX actions_review_by;
CREATE INDEX actions_review_by ON actions (status, review_by, id) WHERE status = 'pending';
DROP INDEX actions_run_by;
CREATE INDEX actions_run_by ON actions (status, run_by) WHERE status = 'approved';

-- All of this is derived from the actions. Workers make it again once segments is emptied.

-- +goose Up

CREATE TABLE segments (
    first_id TEXT COLLATE "C" PRIMARY KEY,
    end_id   TEXT COLLATE "C" NOT NULL,
    size     INTEGER NOT NULL,
    stale    BOOLEAN NOT NULL,
    built_at BIGINT NOT NULL
);

CREATE TABLE segment_totals (
    segment      TEXT COLLATE "C" NOT NULL REFERENCES segments ON DELETE CASCADE,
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
);
CREATE INDEX segment_totals_segment ON segment_totals (segment);

CREATE TABLE segment_reviews (
    segment TEXT COLLATE "C" PRIMARY KEY REFERENCES segments ON DELETE CASCADE,
    figures BYTEA NOT NULL
);

CREATE TABLE segment_sieves (
    segment TEXT COLLATE "C" NOT NULL REFERENCES segments ON DELETE CASCADE,
    part    INTEGER NOT NULL,
    bits    BYTEA NOT NULL,
    PRIMARY KEY (part, segment)
);
CREATE INDEX segment_sieves_segment ON segment_sieves (segment);

CREATE TABLE segment_cursors (
    singleton INTEGER PRIMARY KEY CHECK (singleton = 1),
    position  BIGINT NOT NULL
);

DROP INDEX IF EXISTS actions_census;

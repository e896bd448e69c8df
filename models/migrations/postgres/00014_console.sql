-- +goose Up
ALTER TABLE people ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE people ADD COLUMN time_zone TEXT NOT NULL DEFAULT '';

ALTER TABLE votes ADD COLUMN seats TEXT NOT NULL DEFAULT '[]';
ALTER TABLE votes ADD COLUMN uncounted TEXT NOT NULL DEFAULT '';

-- Which of the stored votes counted is worked out from the log, and sealed. That takes the secret, so the next start does it.
CREATE TABLE unseated_actions (
    id TEXT COLLATE "C" PRIMARY KEY
);
INSERT INTO unseated_actions SELECT DISTINCT action_id FROM votes;

-- Workers build the segments again, with a value for each action in place of a day's figures.
DELETE FROM segments;
DROP TABLE segment_reviews;
DROP TABLE segment_votes;
ALTER TABLE segments ADD COLUMN first_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN last_at BIGINT NOT NULL DEFAULT 0;

CREATE TABLE segment_columns (
    segment TEXT COLLATE "C" NOT NULL REFERENCES segments ON DELETE CASCADE,
    name    TEXT NOT NULL,
    data    BYTEA NOT NULL,
    PRIMARY KEY (segment, name)
);
-- A search reads megabytes of these, and unpacking them would take longer than the rest of its page.
ALTER TABLE segment_columns ALTER COLUMN data SET STORAGE EXTERNAL;

CREATE TABLE segment_names (
    segment  TEXT COLLATE "C" NOT NULL REFERENCES segments ON DELETE CASCADE,
    audience TEXT NOT NULL,
    field    TEXT NOT NULL,
    name     TEXT NOT NULL,
    PRIMARY KEY (audience, field, name, segment)
);
CREATE INDEX segment_names_segment ON segment_names (segment);

-- The events of exports whose payloads are still to be erased. They belong to no action, so they go by their own age.
CREATE TABLE export_payloads (
    event_id    BIGINT PRIMARY KEY,
    exported_at BIGINT NOT NULL
);

CREATE TABLE sent_forms (
    id      TEXT PRIMARY KEY,
    sent_at BIGINT NOT NULL,
    done    BOOLEAN NOT NULL,
    result  BYTEA
);
CREATE INDEX sent_forms_sent_at ON sent_forms (sent_at);

ALTER TABLE people ADD COLUMN grants_ended_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE agents ADD COLUMN changed_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE grants ADD COLUMN ended_because TEXT NOT NULL DEFAULT '';
CREATE INDEX grants_unrevoked ON grants (expires_at) WHERE revoked_at = 0;

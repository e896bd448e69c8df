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

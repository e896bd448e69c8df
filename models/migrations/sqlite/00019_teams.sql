-- +goose Up

ALTER TABLE votes ADD COLUMN from_slack BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE slack_messages (
    action_id TEXT PRIMARY KEY,
    channel   TEXT NOT NULL,
    stamp     TEXT NOT NULL,
    status    TEXT NOT NULL,
    shown     TEXT NOT NULL,
    asked     TEXT NOT NULL
);
ALTER TABLE actions ADD COLUMN notes TEXT NOT NULL DEFAULT '[]';

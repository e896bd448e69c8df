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


ALTER TABLE actions ADD COLUMN escalates_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX actions_escalates_at ON actions (status, escalates_at) WHERE status = 'pending' AND escalates_at > 0;

-- +goose Up

CREATE TABLE deliveries (
    id            TEXT PRIMARY KEY,
    channel       TEXT NOT NULL,
    recipient     TEXT NOT NULL,
    lane          TEXT NOT NULL,
    occasion      TEXT NOT NULL,
    event         TEXT NOT NULL,
    action_id     TEXT NOT NULL,
    action_status TEXT NOT NULL,
    revision      INTEGER NOT NULL,
    state         TEXT NOT NULL,
    attempts      INTEGER NOT NULL,
    fault         TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    due_at        INTEGER NOT NULL,
    tried_at      INTEGER NOT NULL
);
CREATE UNIQUE INDEX deliveries_once ON deliveries (lane, occasion);
CREATE INDEX deliveries_channel ON deliveries (channel, tried_at);
CREATE INDEX deliveries_queued ON deliveries (lane, id) WHERE state = 'queued';

CREATE TABLE lanes (
    name       TEXT PRIMARY KEY,
    lease      TEXT NOT NULL,
    busy_until INTEGER NOT NULL
);

CREATE TABLE reminders (
    action_id TEXT NOT NULL,
    revision  INTEGER NOT NULL,
    PRIMARY KEY (action_id, revision)
);

CREATE TABLE notification_cursors (
    singleton INTEGER PRIMARY KEY CHECK (singleton = 1),
    position  INTEGER NOT NULL
);

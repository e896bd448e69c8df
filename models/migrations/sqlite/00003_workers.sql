-- +goose Up

CREATE TABLE workers (
    id               TEXT PRIMARY KEY,
    host             TEXT NOT NULL,
    seen_at          BIGINT NOT NULL,
    sandbox_fault    TEXT NOT NULL,
    sandbox_remedy   TEXT NOT NULL,
    workspace_marker TEXT NOT NULL,
    workspace_fault  TEXT NOT NULL
);

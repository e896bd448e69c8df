-- +goose Up
CREATE TABLE servers (
    id                TEXT PRIMARY KEY,
    name              TEXT NOT NULL,
    seen_at           BIGINT NOT NULL,
    held_back         TEXT NOT NULL,
    policy_fault      TEXT NOT NULL,
    certificate_fault TEXT NOT NULL,
    storage_fault     TEXT NOT NULL
);

ALTER TABLE agents ADD COLUMN key_suspended BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE people ADD COLUMN password_suspended BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE people ADD COLUMN sso_suspended BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE credentials ADD COLUMN suspended BOOLEAN NOT NULL DEFAULT FALSE;

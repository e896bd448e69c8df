-- +goose Up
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

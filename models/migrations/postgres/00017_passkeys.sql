-- +goose Up
-- A removed passkey keeps its row, since the evidence of what it signed needs its key.
CREATE TABLE passkeys (
    id         TEXT PRIMARY KEY,
    person_id  TEXT NOT NULL REFERENCES people,
    label      TEXT NOT NULL,
    host       TEXT NOT NULL,
    public_key TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    removed_at BIGINT NOT NULL,
    suspended  BOOLEAN NOT NULL,
    seal       TEXT NOT NULL
);
CREATE INDEX passkeys_person ON passkeys (person_id);

ALTER TABLE people ADD COLUMN vouched_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE people ADD COLUMN passkey_added_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE people ADD COLUMN passkey_session BIGINT NOT NULL DEFAULT 0;
ALTER TABLE credentials ADD COLUMN passkey_id TEXT NOT NULL DEFAULT '';
ALTER TABLE votes ADD COLUMN signature TEXT NOT NULL DEFAULT '';

-- +goose Up

ALTER TABLE people ADD COLUMN issuer TEXT NOT NULL DEFAULT '';
ALTER TABLE people ADD COLUMN subject TEXT NOT NULL DEFAULT '';
ALTER TABLE people ADD COLUMN aliases TEXT NOT NULL DEFAULT '[]';
CREATE UNIQUE INDEX people_identity ON people (issuer, subject) WHERE subject <> '';

ALTER TABLE credentials ADD COLUMN signed_in_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE credentials ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0;
UPDATE credentials SET signed_in_at = created_at, used_at = created_at WHERE kind = 'session';

ALTER TABLE votes ADD COLUMN signed_in_at BIGINT NOT NULL DEFAULT 0;

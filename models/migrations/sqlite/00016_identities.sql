-- +goose Up
ALTER TABLE actions ADD COLUMN identity TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN identity_aliases TEXT NOT NULL DEFAULT '[]';
ALTER TABLE runs ADD COLUMN identity TEXT NOT NULL DEFAULT '';
ALTER TABLE workspace_erasures ADD COLUMN identity TEXT NOT NULL DEFAULT '';

-- People who share an agent each have their own repeat keys, and their own untrusted content.
DROP INDEX actions_idempotency;
CREATE UNIQUE INDEX actions_idempotency ON actions (agent, identity, repeat_key) WHERE repeat_key <> '';
DROP INDEX actions_untrusted;
CREATE INDEX actions_untrusted ON actions (agent, identity, run_id, id) WHERE source <> '';

-- The webhooks that have answered 410, each by a digest of its channel's name and its url as the policy writes it.
CREATE TABLE gone_webhooks (
    digest TEXT PRIMARY KEY
);

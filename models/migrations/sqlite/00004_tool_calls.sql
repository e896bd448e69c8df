-- +goose Up

-- A repeat is known by an Idempotency-Key, a model's call id or an open MCP call, each under its own prefix.
ALTER TABLE actions RENAME COLUMN idempotency_key TO repeat_key;
UPDATE actions SET repeat_key = 'key:' || repeat_key WHERE repeat_key <> '';
ALTER TABLE actions ADD COLUMN call_format TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN call_id TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN tainted_by TEXT NOT NULL DEFAULT '';

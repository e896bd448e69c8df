-- +goose Up
ALTER TABLE actions ADD COLUMN call_key TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN delay TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN editor_aliases TEXT NOT NULL DEFAULT '[]';
ALTER TABLE agents ADD COLUMN last_revoked_at BIGINT NOT NULL DEFAULT 0;
UPDATE agents SET last_revoked_at = revoked_at;

-- Refunds that Stripe had not finished are followed from now on.
UPDATE actions SET due_at = finished_at WHERE status = 'succeeded' AND code = 'refund_pending' AND erased_at = 0;

-- Erasing an action leaves a row here, since only workers can reach its workspace.
CREATE TABLE workspace_erasures (
    id     TEXT PRIMARY KEY,
    agent  TEXT NOT NULL,
    run_id TEXT NOT NULL
);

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

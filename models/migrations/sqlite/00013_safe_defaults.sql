-- +goose Up
ALTER TABLE actions ADD COLUMN call_key TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN delay TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN editor_aliases TEXT NOT NULL DEFAULT '[]';
ALTER TABLE agents ADD COLUMN last_revoked_at BIGINT NOT NULL DEFAULT 0;
UPDATE agents SET last_revoked_at = revoked_at;

-- Refunds that Stripe had not finished are followed from now on.
UPDATE actions SET due_at = finished_at WHERE status = 'succeeded' AND code = 'refund_pending' AND erased_at = 0;

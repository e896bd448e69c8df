-- +goose Up
ALTER TABLE actions ADD COLUMN call_key TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN delay TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN editor_aliases TEXT NOT NULL DEFAULT '[]';

-- Refunds that Stripe had not finished are followed from now on.
UPDATE actions SET due_at = finished_at WHERE status = 'succeeded' AND code = 'refund_pending' AND erased_at = 0;

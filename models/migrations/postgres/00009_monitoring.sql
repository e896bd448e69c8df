-- +goose Up

ALTER TABLE workers ADD COLUMN missing_secrets TEXT NOT NULL DEFAULT '[]';

ALTER TABLE actions ADD COLUMN moved_at BIGINT NOT NULL DEFAULT 0;
UPDATE actions SET moved_at = CASE status WHEN 'approved' THEN approved_at ELSE created_at END WHERE status IN ('submitted', 'approved');

CREATE INDEX actions_census ON actions (tool, status);
CREATE INDEX actions_decided ON actions (decided_at) WHERE decided_at > 0;

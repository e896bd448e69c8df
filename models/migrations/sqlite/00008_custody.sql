-- +goose Up

ALTER TABLE deployment ADD COLUMN standby TEXT NOT NULL DEFAULT '';
ALTER TABLE deployment ADD COLUMN retired_keys BLOB;
ALTER TABLE actions ADD COLUMN restored_at BIGINT NOT NULL DEFAULT 0;

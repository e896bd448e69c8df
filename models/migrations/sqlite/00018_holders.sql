-- +goose Up
ALTER TABLE people ADD COLUMN link_seen_by TEXT NOT NULL DEFAULT '[]';
ALTER TABLE people ADD COLUMN votes_ended_at BIGINT NOT NULL DEFAULT 0;

-- +goose Up
ALTER TABLE people ADD COLUMN link_seen_by TEXT NOT NULL DEFAULT '[]';

-- +goose Up

CREATE TABLE catalogues (
    upstream TEXT PRIMARY KEY,
    config   TEXT NOT NULL,
    tools    BYTEA NOT NULL,
    digest   TEXT NOT NULL,
    seal     TEXT NOT NULL
);

ALTER TABLE workers ADD COLUMN upstream_faults TEXT NOT NULL DEFAULT '{}';

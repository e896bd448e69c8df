-- +goose Up
CREATE TABLE sent_forms (
    id      TEXT PRIMARY KEY,
    sent_at BIGINT NOT NULL,
    done    BOOLEAN NOT NULL,
    result  BLOB
);
CREATE INDEX sent_forms_sent_at ON sent_forms (sent_at);

-- +goose Up
-- Workers build the segments again, with their votes.
DELETE FROM segments;

CREATE TABLE segment_votes (
    segment      TEXT PRIMARY KEY REFERENCES segments ON DELETE CASCADE,
    last_cast_at BIGINT NOT NULL,
    votes        BLOB NOT NULL
);
CREATE INDEX segment_votes_last_cast_at ON segment_votes (last_cast_at);

DROP INDEX votes_cast_at;

-- +goose Up
-- Every verdict asks whether an unknown outcome was settled lately.
DROP INDEX actions_was_unknown;
CREATE INDEX actions_was_unknown ON actions (finished_at) WHERE was_unknown;

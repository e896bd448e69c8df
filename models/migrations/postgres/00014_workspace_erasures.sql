-- +goose Up

-- Erasing an action leaves a row here, since only workers can reach its workspace.
CREATE TABLE workspace_erasures (
    id     TEXT COLLATE "C" PRIMARY KEY,
    agent  TEXT NOT NULL,
    run_id TEXT NOT NULL
);

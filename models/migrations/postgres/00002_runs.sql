-- +goose Up

CREATE TABLE runs (
    id             TEXT COLLATE "C" PRIMARY KEY,
    agent          TEXT NOT NULL,
    profile        TEXT NOT NULL,
    name_digest    TEXT NOT NULL UNIQUE,
    request_digest TEXT NOT NULL,
    name           TEXT NOT NULL,
    task           TEXT NOT NULL,
    narrowing      TEXT NOT NULL,
    created_at     BIGINT NOT NULL,
    steps          BIGINT NOT NULL,
    tokens         BIGINT NOT NULL,
    cost_micros    BIGINT NOT NULL,
    stopped_at     BIGINT NOT NULL,
    stopped_by     TEXT NOT NULL,
    stop_reason    TEXT NOT NULL,
    erased_at      BIGINT NOT NULL
);
CREATE INDEX runs_agent ON runs (agent, created_at);
CREATE INDEX runs_erasable ON runs (created_at) WHERE erased_at = 0;

-- run_id is no foreign key, since checking one would lock the run after the action.
CREATE TABLE grants (
    id          TEXT COLLATE "C" PRIMARY KEY,
    run_id      TEXT COLLATE "C" NOT NULL,
    action_id   TEXT COLLATE "C" NOT NULL REFERENCES actions,
    person_id   TEXT COLLATE "C" NOT NULL REFERENCES people,
    group_names TEXT NOT NULL,
    scope       TEXT NOT NULL,
    tool        TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    rules       TEXT NOT NULL,
    uses        INTEGER NOT NULL,
    created_at  BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    revoked_at  BIGINT NOT NULL,
    seal        TEXT NOT NULL
);
CREATE INDEX grants_run ON grants (run_id);

ALTER TABLE actions ADD COLUMN run_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
ALTER TABLE actions ADD COLUMN source TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN tainted_by TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN grant_id TEXT NOT NULL DEFAULT '';
DROP INDEX actions_run;
CREATE INDEX actions_run ON actions (run_id, id) WHERE run_id <> '';
CREATE INDEX actions_untrusted ON actions (agent, run_id, id) WHERE source <> '';

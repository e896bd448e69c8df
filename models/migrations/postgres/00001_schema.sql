-- Times are microseconds since the Unix epoch, and 0 means "not set".
-- Whatever is digested or sealed is stored as bytes, exactly as it was hashed.

-- +goose Up

CREATE TABLE deployment (
    singleton    INTEGER PRIMARY KEY CHECK (singleton = 1),
    id           TEXT NOT NULL,
    secret_check TEXT NOT NULL
);

CREATE TABLE people (
    id            TEXT COLLATE "C" PRIMARY KEY,
    email         TEXT NOT NULL UNIQUE,
    roles         TEXT NOT NULL,
    group_names   TEXT NOT NULL,
    password_hash TEXT NOT NULL,
    created_at    BIGINT NOT NULL,
    disabled_at   BIGINT NOT NULL
);

CREATE TABLE credentials (
    hash       TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    label      TEXT NOT NULL,
    person_id  TEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX credentials_person ON credentials (person_id);

CREATE TABLE sign_in_attempts (
    account TEXT NOT NULL,
    address TEXT NOT NULL,
    at      BIGINT NOT NULL
);
CREATE INDEX sign_in_attempts_account ON sign_in_attempts (account);
CREATE INDEX sign_in_attempts_address ON sign_in_attempts (address);
CREATE INDEX sign_in_attempts_at ON sign_in_attempts (at);

CREATE TABLE agents (
    name       TEXT PRIMARY KEY,
    profile    TEXT NOT NULL,
    owner      TEXT NOT NULL,
    key_hash   TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT NOT NULL
);

CREATE TABLE pauses (
    scope     TEXT NOT NULL,
    name      TEXT NOT NULL,
    reason    TEXT NOT NULL,
    paused_by TEXT NOT NULL,
    paused_at BIGINT NOT NULL,
    PRIMARY KEY (scope, name)
);

CREATE TABLE policies (
    version TEXT PRIMARY KEY,
    source  BYTEA NOT NULL
);

CREATE TABLE publications (
    number       BIGINT PRIMARY KEY,
    version      TEXT NOT NULL REFERENCES policies,
    published_at BIGINT NOT NULL,
    seal         TEXT NOT NULL
);

CREATE TABLE actions (
    id               TEXT COLLATE "C" PRIMARY KEY,
    agent            TEXT NOT NULL,
    profile          TEXT NOT NULL,
    owner            TEXT NOT NULL,
    on_behalf_of     TEXT NOT NULL,
    run              TEXT NOT NULL,
    tool             TEXT NOT NULL,
    arguments        BYTEA NOT NULL,
    reason           TEXT NOT NULL,
    idempotency_key  TEXT NOT NULL,
    request_digest   TEXT NOT NULL,
    action_digest    TEXT NOT NULL,
    fingerprint      TEXT NOT NULL,
    sensitive        TEXT NOT NULL,
    search_text      TEXT NOT NULL,
    created_at       BIGINT NOT NULL,
    erased_at        BIGINT NOT NULL,

    original_arguments BYTEA,
    interim_arguments  TEXT NOT NULL,
    edited_fingerprint TEXT NOT NULL,
    edited_revision    INTEGER NOT NULL,
    editors            TEXT NOT NULL,

    status           TEXT NOT NULL,
    code             TEXT NOT NULL,
    detail           TEXT NOT NULL,
    decided_by       TEXT NOT NULL,
    finished_at      BIGINT NOT NULL,
    attention        BOOLEAN NOT NULL,

    revision         INTEGER NOT NULL,
    changes          INTEGER NOT NULL,
    target_digest    TEXT NOT NULL,
    review_digest    TEXT NOT NULL,
    summary          TEXT NOT NULL,
    amount_minor     BIGINT NOT NULL,
    currency         TEXT NOT NULL,
    policy_version   TEXT NOT NULL,
    terms            TEXT NOT NULL,
    authorized_at    BIGINT NOT NULL,

    parked_at        BIGINT NOT NULL,
    review_by        BIGINT NOT NULL,
    self_approval    BOOLEAN NOT NULL,
    approvals_given  INTEGER NOT NULL,
    approvals_needed INTEGER NOT NULL,
    waiting_for      TEXT NOT NULL,
    duplicate_of     TEXT NOT NULL,
    decided_at       BIGINT NOT NULL,
    approved_at      BIGINT NOT NULL,
    run_by           BIGINT NOT NULL,
    blocked_by       TEXT NOT NULL,

    due_at           BIGINT NOT NULL,
    lease            TEXT NOT NULL,
    busy_until       BIGINT NOT NULL,
    read_failures    INTEGER NOT NULL,

    stored_call      BYTEA,
    call_seal        TEXT NOT NULL,
    started_at       BIGINT NOT NULL,
    attempts         INTEGER NOT NULL,
    in_flight_until  BIGINT NOT NULL,
    recorded_lease   TEXT NOT NULL,
    late_answer      TEXT NOT NULL,
    reference        TEXT NOT NULL,
    output           BYTEA,
    output_truncated BOOLEAN NOT NULL,
    was_unknown      BOOLEAN NOT NULL
);
CREATE UNIQUE INDEX actions_idempotency ON actions (agent, idempotency_key) WHERE idempotency_key <> '';
CREATE INDEX actions_agent ON actions (agent, id);
CREATE INDEX actions_status ON actions (status, id);
CREATE INDEX actions_fingerprint ON actions (fingerprint, id);
CREATE INDEX actions_was_unknown ON actions (fingerprint) WHERE was_unknown;
CREATE INDEX actions_edited_fingerprint ON actions (edited_fingerprint) WHERE edited_fingerprint <> '';
CREATE INDEX actions_run ON actions (agent, run, id) WHERE run <> '';
CREATE INDEX actions_tool ON actions (tool, id);
CREATE INDEX actions_attention ON actions (finished_at, id) WHERE attention;
CREATE INDEX actions_erasable ON actions (finished_at) WHERE finished_at > 0 AND erased_at = 0;
CREATE INDEX actions_due ON actions (due_at) WHERE due_at > 0;
CREATE INDEX actions_review_by ON actions (review_by, id) WHERE status = 'pending';
CREATE INDEX actions_run_by ON actions (run_by) WHERE status = 'approved';

CREATE TABLE revisions (
    action_id TEXT COLLATE "C" NOT NULL REFERENCES actions,
    number    INTEGER NOT NULL,
    arguments BYTEA NOT NULL,
    facts     TEXT NOT NULL,
    read_at   BIGINT NOT NULL,
    seal      TEXT NOT NULL,
    PRIMARY KEY (action_id, number)
);

CREATE TABLE action_targets (
    action_id TEXT COLLATE "C" NOT NULL REFERENCES actions,
    target    TEXT NOT NULL,
    label     TEXT NOT NULL,
    locked    BOOLEAN NOT NULL,
    PRIMARY KEY (action_id, target)
);
CREATE INDEX action_targets_target ON action_targets (target, action_id);

CREATE TABLE votes (
    id            TEXT COLLATE "C" PRIMARY KEY,
    action_id     TEXT COLLATE "C" NOT NULL REFERENCES actions,
    revision      INTEGER NOT NULL,
    review_digest TEXT NOT NULL,
    person_id     TEXT COLLATE "C" NOT NULL REFERENCES people,
    group_names   TEXT NOT NULL,
    vote          TEXT NOT NULL,
    comment       TEXT NOT NULL,
    asked_at      BIGINT NOT NULL,
    cast_at       BIGINT NOT NULL,
    withdrawn_at  BIGINT NOT NULL,
    seal          TEXT NOT NULL
);
CREATE INDEX votes_action ON votes (action_id, revision);
CREATE INDEX votes_person ON votes (person_id, action_id);
CREATE INDEX votes_cast_at ON votes (cast_at);

CREATE TABLE viewers (
    action_id TEXT COLLATE "C" NOT NULL REFERENCES actions,
    audience  TEXT NOT NULL,
    wanted    BOOLEAN NOT NULL,
    PRIMARY KEY (action_id, audience)
);
CREATE INDEX viewers_audience ON viewers (audience, action_id);

CREATE TABLE tallies (
    action_id     TEXT COLLATE "C" NOT NULL REFERENCES actions,
    per           TEXT NOT NULL,
    bucket        TEXT NOT NULL,
    authorized_at BIGINT NOT NULL,
    PRIMARY KEY (action_id, per)
);
CREATE INDEX tallies_bucket ON tallies (bucket, authorized_at);

CREATE TABLE claims (
    action_id    TEXT COLLATE "C" NOT NULL REFERENCES actions,
    target       TEXT NOT NULL,
    turn         BIGINT NOT NULL,
    held         BOOLEAN NOT NULL,
    duplicate_of TEXT NOT NULL,
    PRIMARY KEY (action_id, target)
);
CREATE INDEX claims_queue ON claims (target, turn, action_id);
CREATE UNIQUE INDEX claims_one_holder ON claims (target) WHERE held;

CREATE TABLE events (
    id        BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    action_id TEXT COLLATE "C" NOT NULL,
    body      BYTEA NOT NULL,
    seal      TEXT NOT NULL UNIQUE,
    position  BIGINT
);
CREATE INDEX events_action ON events (action_id, id);
CREATE UNIQUE INDEX events_position ON events (position) WHERE position IS NOT NULL;
CREATE INDEX events_unsealed ON events (id) WHERE position IS NULL;

CREATE TABLE payloads (
    event_id BIGINT PRIMARY KEY,
    salt     TEXT NOT NULL,
    body     BYTEA NOT NULL
);

CREATE TABLE tree_hashes (
    stored_index BIGINT PRIMARY KEY,
    hash         BYTEA NOT NULL
);

CREATE TABLE checkpoints (
    size      BIGINT PRIMARY KEY,
    note      TEXT NOT NULL,
    signed_at BIGINT NOT NULL
);

-- The one change that an event allows is to be given its position, once.
-- +goose StatementBegin
CREATE FUNCTION refuse_event_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'audit events cannot be changed or deleted';
END
$$;
-- +goose StatementEnd

CREATE TRIGGER events_no_update BEFORE UPDATE ON events FOR EACH ROW
WHEN (OLD.position IS NOT NULL OR (NEW.id, NEW.action_id, NEW.body, NEW.seal) <> (OLD.id, OLD.action_id, OLD.body, OLD.seal))
EXECUTE FUNCTION refuse_event_change();

CREATE TRIGGER events_no_delete BEFORE DELETE OR TRUNCATE ON events FOR EACH STATEMENT
EXECUTE FUNCTION refuse_event_change();

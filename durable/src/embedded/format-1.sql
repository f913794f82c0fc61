CREATE TABLE store (
    -- Drawn afresh each time that the store is opened for work, so it tells copies of the file apart.
    id TEXT NOT NULL
) STRICT;
INSERT INTO store VALUES ('');

CREATE TABLE collections (
    kind INTEGER NOT NULL CHECK (kind BETWEEN 1 AND 3),
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    items INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    last_number INTEGER NOT NULL,
    running INTEGER NOT NULL,
    dead INTEGER NOT NULL,
    finished INTEGER NOT NULL,
    finished_bytes INTEGER NOT NULL,
    version_floor INTEGER NOT NULL,
    result_bytes INTEGER NOT NULL,
    pending_from INTEGER NOT NULL,
    running_from INTEGER NOT NULL,
    PRIMARY KEY (kind, namespace, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE jobs (
    id BLOB NOT NULL PRIMARY KEY,
    namespace TEXT NOT NULL,
    queue TEXT NOT NULL,
    state INTEGER NOT NULL CHECK (state BETWEEN 1 AND 4),
    due_at INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    queued_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    starts INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    header BLOB NOT NULL,
    outcome BLOB NOT NULL,
    body_bytes INTEGER NOT NULL,
    result_bytes INTEGER NOT NULL,
    dedup_key BLOB,
    journal_entries INTEGER NOT NULL,
    journal_bytes INTEGER NOT NULL
) STRICT;
CREATE INDEX jobs_in_order ON jobs (state, namespace, queue, due_at, sequence);
CREATE INDEX jobs_by_dedup_key ON jobs (dedup_key, namespace, queue) WHERE dedup_key IS NOT NULL;
CREATE INDEX dead_jobs ON jobs (id, namespace, queue) WHERE state = 4;

CREATE TABLE blobs (
    job_id BLOB NOT NULL,
    part INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (job_id, part)
) STRICT;

CREATE TABLE events (
    namespace TEXT NOT NULL,
    log TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    counted_bytes INTEGER NOT NULL,
    header BLOB NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (namespace, log, sequence)
) STRICT;

CREATE TABLE entries (
    namespace TEXT NOT NULL,
    keyspace TEXT NOT NULL,
    key BLOB NOT NULL,
    version INTEGER NOT NULL,
    expires_at INTEGER,
    counted_bytes INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (namespace, keyspace, key)
) STRICT;
CREATE INDEX entries_by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;

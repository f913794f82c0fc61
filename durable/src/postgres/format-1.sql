CREATE TABLE fissile.store (
    format bigint NOT NULL,
    -- The id of the embedded store whose data was moved here.
    moved_from text,
    -- The id of the platform whose work this is.
    platform text
);
INSERT INTO fissile.store VALUES (0, NULL, NULL);

CREATE TABLE fissile.collections (
    kind bigint NOT NULL CHECK (kind BETWEEN 1 AND 3),
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    items bigint NOT NULL,
    bytes bigint NOT NULL,
    last_number bigint NOT NULL,
    running bigint NOT NULL,
    dead bigint NOT NULL,
    finished bigint NOT NULL,
    finished_bytes bigint NOT NULL,
    version_floor bigint NOT NULL,
    result_bytes bigint NOT NULL,
    pending_from bigint NOT NULL,
    running_from bigint NOT NULL,
    PRIMARY KEY (kind, namespace, name)
);

CREATE TABLE fissile.jobs (
    id bytea NOT NULL PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    state bigint NOT NULL CHECK (state BETWEEN 1 AND 4),
    due_at bigint NOT NULL,
    sequence bigint NOT NULL,
    created_at bigint NOT NULL,
    queued_at bigint NOT NULL,
    changed_at bigint NOT NULL,
    starts bigint NOT NULL,
    attempts bigint NOT NULL,
    header bytea NOT NULL,
    outcome bytea NOT NULL,
    body_bytes bigint NOT NULL,
    result_bytes bigint NOT NULL,
    dedup_key bytea,
    journal_entries bigint NOT NULL,
    journal_bytes bigint NOT NULL
);
CREATE INDEX jobs_in_order ON fissile.jobs (state, namespace, queue, due_at, sequence);
CREATE INDEX jobs_by_dedup_key ON fissile.jobs (dedup_key, namespace, queue) WHERE dedup_key IS NOT NULL;
CREATE INDEX dead_jobs ON fissile.jobs (id, namespace, queue) WHERE state = 4;

CREATE TABLE fissile.blobs (
    job_id bytea NOT NULL,
    part bigint NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (job_id, part)
);

CREATE TABLE fissile.events (
    namespace text COLLATE "C" NOT NULL,
    log text COLLATE "C" NOT NULL,
    sequence bigint NOT NULL,
    created_at bigint NOT NULL,
    counted_bytes bigint NOT NULL,
    header bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (namespace, log, sequence)
);

CREATE TABLE fissile.entries (
    namespace text COLLATE "C" NOT NULL,
    keyspace text COLLATE "C" NOT NULL,
    key bytea NOT NULL,
    version bigint NOT NULL,
    expires_at bigint,
    counted_bytes bigint NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (namespace, keyspace, key)
);
CREATE INDEX entries_by_expiry ON fissile.entries (expires_at) WHERE expires_at IS NOT NULL;

-- Each change of a job's state leaves a dead row.
ALTER TABLE fissile.jobs SET (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on
);
-- Counters change with every commit. Room in their pages lets that happen without touching the index.
ALTER TABLE fissile.collections SET (fillfactor = 25);
ALTER TABLE fissile.entries SET (fillfactor = 80);
-- Compression would hold up a whole group for one large body.
ALTER TABLE fissile.blobs ALTER content SET STORAGE EXTERNAL;
ALTER TABLE fissile.events ALTER body SET STORAGE EXTERNAL;
ALTER TABLE fissile.entries ALTER value SET STORAGE EXTERNAL;

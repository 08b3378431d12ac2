-- One row: the format, and what all coordinators of the table must agree on.
CREATE TABLE {table_meta} (
    version      integer NOT NULL,
    key_mode     text NOT NULL,
    -- Seals cursors, which hold a row key and so perhaps a password.
    cursor_key   bytea NOT NULL,
    -- When leases were last swept. A long silence is an outage, after which the leases renewed
    -- before `grace_before` are spared until `grace_until`.
    swept_at     timestamptz NOT NULL DEFAULT '-infinity',
    grace_before timestamptz NOT NULL DEFAULT '-infinity',
    grace_until  timestamptz NOT NULL DEFAULT '-infinity'
);

INSERT INTO {table_meta} (version, key_mode, cursor_key)
VALUES (1, 'exact', sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())));

-- With a cache, each connection would count from a range of its own.
CREATE SEQUENCE {table_fence} CACHE 1;

-- One row a connection. A batch holds its row until it commits, and fails without it. So deleting
-- the row proves that the connection's last batch has ended or will never start.
CREATE TABLE {table_sessions} (
    id          bigint PRIMARY KEY,
    coordinator bigint NOT NULL,
    opened_at   timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE {table_closures} (
    xid        text COLLATE "C" PRIMARY KEY,
    reason     text NOT NULL,
    -- Since when the xid has had no rows. Null while it may still have some.
    idle_since timestamptz
) WITH (vacuum_truncate = false);

CREATE INDEX {name_closures_idle} ON {table_closures} (idle_since);

CREATE TABLE {table_leases} (
    xid        text COLLATE "C" PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    renewed_at timestamptz NOT NULL
) WITH (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);

CREATE INDEX {name_leases_expiry} ON {table_leases} (expires_at);

CREATE TABLE {table_audit} (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at       timestamptz NOT NULL,
    xid      text COLLATE "C" NOT NULL,
    action   text NOT NULL,
    operator text,
    reason   text NOT NULL,
    row_keys text[] NOT NULL
);

CREATE INDEX {name_audit_xid} ON {table_audit} (xid, id);
CREATE INDEX {name_audit_at} ON {table_audit} (at);

-- Which coordinators have waiters for a row, and since when. Claims only share out turns, so they
-- are not worth a flush to disk.
CREATE UNLOGGED TABLE {table_claims} (
    row_key     text COLLATE "C",
    coordinator bigint,
    since       timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    PRIMARY KEY (row_key, coordinator)
) WITH (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);

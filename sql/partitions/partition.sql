ALTER TABLE {table_meta} ADD is_partition boolean NOT NULL DEFAULT true;
UPDATE {table_meta} SET version = 2;

-- An entry's id is its time, which orders the entries of all partitions and survives a move.
ALTER TABLE {table_audit} ALTER id DROP IDENTITY, DROP CONSTRAINT {name_audit_pkey};
ALTER TABLE {table_audit}
    ALTER id SET DEFAULT (date_part('epoch', clock_timestamp()) * 1e6)::bigint,
    ADD PRIMARY KEY (id, xid),
    -- Whether all other partitions are known to have ended the xid too.
    ADD is_followed boolean NOT NULL DEFAULT false;
CREATE INDEX {name_audit_unfollowed} ON {table_audit} (id) WHERE NOT is_followed;

-- A partition may be moved with logical replication, which needs keys and logged tables.
ALTER TABLE {table_meta} ADD PRIMARY KEY (version), REPLICA IDENTITY DEFAULT;

-- Seata's columns, without their lengths, and three more. Byte order makes the two indexes a
-- quarter faster than a language's collation does.
CREATE TABLE {table} (
    row_key        text COLLATE "C" PRIMARY KEY,
    xid            text COLLATE "C",
    transaction_id bigint,
    branch_id      bigint NOT NULL,
    resource_id    text COLLATE "C",
    table_name     text COLLATE "C",
    pk             text COLLATE "C",
    status         smallint NOT NULL DEFAULT 0,
    gmt_create     timestamp(0),
    gmt_modified   timestamp(0),
    more_branches  bigint[],
    owner          text,
    since          timestamptz DEFAULT now()
) WITH (
    -- Giving pages back takes an exclusive lock, and the next second needs them again.
    vacuum_truncate = false,
    -- While autovacuum has the table, the Janitor's vacuums are skipped. Throttled, it stays longer
    -- each time, and a busy table grows to gigabytes.
    autovacuum_vacuum_cost_delay = 0
);

CREATE INDEX {name_xid} ON {table} (xid);

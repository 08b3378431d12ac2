-- Seata's lock table, with its column types, its default collation and its three indexes.
CREATE TABLE {schema}.seata_lock_table (
    row_key        varchar(128) PRIMARY KEY,
    xid            varchar(128),
    transaction_id bigint,
    branch_id      bigint NOT NULL,
    resource_id    varchar(256),
    table_name     varchar(32),
    pk             varchar(36),
    status         smallint NOT NULL DEFAULT 0,
    gmt_create     timestamp(0),
    gmt_modified   timestamp(0)
);
CREATE INDEX ON {schema}.seata_lock_table (branch_id);
CREATE INDEX ON {schema}.seata_lock_table (xid);
CREATE INDEX ON {schema}.seata_lock_table (status);

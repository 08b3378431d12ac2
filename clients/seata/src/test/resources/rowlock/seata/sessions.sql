-- The columns and indexes that Seata's server needs, in types that PostgreSQL and MariaDB share.
CREATE TABLE global_table (
    xid varchar(128) PRIMARY KEY, transaction_id bigint, status smallint NOT NULL,
    application_id varchar(32), transaction_service_group varchar(32), transaction_name varchar(128),
    timeout int, begin_time bigint, application_data varchar(2000),
    gmt_create timestamp(0) NULL, gmt_modified timestamp(0) NULL
);
CREATE INDEX global_by_status ON global_table (status, gmt_modified);
CREATE INDEX global_by_transaction ON global_table (transaction_id);

CREATE TABLE branch_table (
    branch_id bigint PRIMARY KEY, xid varchar(128) NOT NULL, transaction_id bigint,
    resource_group_id varchar(32), resource_id varchar(256), branch_type varchar(8), status smallint,
    client_id varchar(64), application_data varchar(2000),
    gmt_create timestamp(6) NULL, gmt_modified timestamp(6) NULL
);
CREATE INDEX branch_by_xid ON branch_table (xid);

CREATE TABLE lock_table (
    row_key varchar(128) PRIMARY KEY, xid varchar(128), transaction_id bigint, branch_id bigint NOT NULL,
    resource_id varchar(256), table_name varchar(32), pk varchar(36), status smallint NOT NULL DEFAULT 0,
    gmt_create timestamp(0) NULL, gmt_modified timestamp(0) NULL
);
CREATE INDEX lock_by_xid ON lock_table (xid);
CREATE INDEX lock_by_branch ON lock_table (branch_id);
CREATE INDEX lock_by_status ON lock_table (status);

CREATE TABLE distributed_lock (lock_key varchar(20) PRIMARY KEY, lock_value varchar(64) NOT NULL, expire bigint)

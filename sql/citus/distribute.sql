SET LOCAL lock_timeout = '30s';

ALTER TABLE {table_claims} SET LOGGED;
ALTER TABLE {table_coordinators} SET LOGGED;
ALTER TABLE {table_waits} SET LOGGED;

ALTER TABLE {table_meta}
    -- The first fence on this node, and what to add to the node's sequence for a fence.
    ADD fence_base bigint NOT NULL DEFAULT 0,
    ADD fence_offset bigint NOT NULL DEFAULT 0,
    -- Nothing reads this. Citus gives its workers only the sequences that some column draws from.
    ADD fence_counter bigint DEFAULT nextval('{table_fence}');
ALTER SEQUENCE {table_fence} OWNED BY {table_meta}.fence_counter;

SELECT citus_schema_distribute('{schema}');

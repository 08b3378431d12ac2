-- What coordinators tell each other. It is all hints, so none of it is worth a flush to disk.
CREATE UNLOGGED TABLE {table_coordinators} (
    id          bigint PRIMARY KEY,
    name        text NOT NULL,
    -- Counts the coordinator's posts, so that one that arrives late changes nothing.
    version     bigint NOT NULL,
    alive_until timestamptz NOT NULL,
    -- JSON that only the coordinators read.
    bulletin    text NOT NULL
) WITH (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0, fillfactor = 20);

CREATE UNLOGGED TABLE {table_waits} (
    coordinator bigint,
    id          bigint,
    xid         text,
    branch_id   bigint,
    owner       text,
    resource_id text NOT NULL,
    -- Some of its rows, those in its way first.
    tables      text[] NOT NULL,
    pks         text[] NOT NULL,
    since       timestamptz NOT NULL,
    until       timestamptz NOT NULL,
    PRIMARY KEY (coordinator, id)
) WITH (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);

-- The last deadlocks. Each cycle is a list of edges, starting with the victim's.
CREATE TABLE {table_deadlocks} (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at          timestamptz NOT NULL,
    coordinator text NOT NULL,
    cycle       text NOT NULL
);

-- Whoever could use the older tables can use the new ones.
DO $$
DECLARE
    v_old pg_class := (SELECT c FROM pg_class c WHERE oid = '{table_meta}'::regclass);
    v_table regclass;
    v_right record;
BEGIN
    FOREACH v_table IN ARRAY ARRAY['{table_coordinators}', '{table_waits}', '{table_deadlocks}'] LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO %s', v_table, v_old.relowner::regrole);
        FOR v_right IN SELECT * FROM aclexplode(v_old.relacl) LOOP
            EXECUTE format('GRANT %s ON %s TO %s', v_right.privilege_type, v_table,
                           CASE WHEN v_right.grantee = 0 THEN 'PUBLIC' ELSE v_right.grantee::regrole::text END);
        END LOOP;
    END LOOP;
END $$;

UPDATE {table_meta} SET revision = 3;

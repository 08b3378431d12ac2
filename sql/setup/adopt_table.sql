-- Queued behind a long transaction, this would stop Seata too. Giving up is safe, and so is repeating.
SET LOCAL lock_timeout = '5s';

-- None of this rewrites a row. Locks that are held now count their age from now.
ALTER TABLE {table}
    ALTER row_key TYPE text,
    ALTER xid TYPE text,
    ALTER resource_id TYPE text,
    ALTER table_name TYPE text,
    ALTER pk TYPE text,
    ADD IF NOT EXISTS status smallint NOT NULL DEFAULT 0,
    ADD more_branches bigint[],
    ADD owner text,
    ADD since timestamptz DEFAULT now(),
    SET (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);

DO $$
DECLARE
    v_leading name[] := ARRAY(
        SELECT a.attname
        FROM pg_index i JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        WHERE i.indrelid = '{table}'::regclass AND i.indisvalid AND i.indpred IS NULL
          AND (a.attname = 'xid' OR i.indisunique AND i.indnkeyatts = 1));
BEGIN
    IF 'row_key' <> ALL (v_leading) THEN
        RAISE 'row_key is not the primary key of {table}, so the table excludes nobody';
    END IF;
    -- Seata's older scripts have no index on xid.
    IF 'xid' <> ALL (v_leading) THEN
        CREATE INDEX {name_xid} ON {table} (xid);
    END IF;
END $$;

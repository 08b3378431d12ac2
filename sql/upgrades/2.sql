-- While this waits for its lock, running coordinators can neither connect nor sweep leases. So it
-- waits only briefly, and tries again.
DO $$
BEGIN
    PERFORM set_config('lock_timeout', '100ms', true);
    FOR attempt IN 1..30 LOOP
        BEGIN
            ALTER TABLE {table_meta}
                -- The last file of `upgrades/` that has been applied.
                ADD revision integer NOT NULL DEFAULT 2,
                -- The server and the copy of the data on which fences were last drawn.
                ADD fence_origin bigint,
                -- The table has no key, and without one a publication forbids every update.
                REPLICA IDENTITY FULL;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    RAISE 'another session, such as a running pg_dump, keeps {table_meta} locked; try again when it has ended';
END $$;

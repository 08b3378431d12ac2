-- While this waits for a lock, running coordinators queue behind it. So it waits only briefly, and
-- tries again. It locks the sessions first, as every batch does.
DO $$
BEGIN
    PERFORM set_config('lock_timeout', '100ms', true);
    FOR attempt IN 1..30 LOOP
        BEGIN
            -- The file that the table had when the session was opened. A restore gives it another.
            ALTER TABLE {table_sessions} ADD table_file oid;
            -- Until when the coordinator wants to be woken, if the row's status is no longer this one.
            ALTER TABLE {table_claims} ADD wake_until timestamptz, ADD seen_status smallint;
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
    RAISE 'another session, such as a running pg_dump, keeps the tables beside {table} locked; try again when it has ended';
END $$;

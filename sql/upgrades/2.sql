DO $$
BEGIN
    -- Autovacuum gives way only to a session that has waited for `deadlock_timeout`. This lock can
    -- be waited for that long, since it holds up no reader and no writer.
    PERFORM set_config('lock_timeout', (setting::bigint + 5000)::text, true) FROM pg_settings WHERE name = 'deadlock_timeout';
    LOCK TABLE {table_sessions}, {table_claims}, {table_closures}, {table_meta} IN SHARE UPDATE EXCLUSIVE MODE;

    -- Running coordinators queue behind the locks below. So each attempt waits only briefly, and
    -- gives all of them back if it misses one. It locks the sessions first, as every batch does.
    PERFORM set_config('lock_timeout', '100ms', true);
    FOR attempt IN 1..30 LOOP
        BEGIN
            -- The file that the table had when the session was opened. A restore gives it another.
            ALTER TABLE {table_sessions} ADD table_file oid;
            -- Until when the coordinator wants to be woken, if the row's status is no longer this one.
            ALTER TABLE {table_claims} ADD wake_until timestamptz, ADD seen_status smallint;
            -- When the xid was first marked rollbacking. The first release leaves it null.
            ALTER TABLE {table_closures} ADD marked_at timestamptz;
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
    RAISE lock_not_available;
EXCEPTION WHEN lock_not_available THEN
    RAISE 'another session, such as a running pg_dump or VACUUM, keeps the tables beside {table} locked; try again when it has ended';
END $$;

-- While this waits for its lock, running coordinators queue behind it. So it waits only briefly,
-- and tries again.
DO $$
BEGIN
    PERFORM set_config('lock_timeout', '100ms', true);
    FOR attempt IN 1..30 LOOP
        BEGIN
            -- When the xid was first marked rollbacking. The first release leaves it null.
            ALTER TABLE {table_closures} ADD marked_at timestamptz;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    RAISE 'another session, such as a running pg_dump, keeps the tables beside {table} locked; try again when it has ended';
END $$;

UPDATE {table_meta} SET revision = 4;

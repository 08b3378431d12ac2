SET LOCAL lock_timeout = '5s';

-- A coordinator can neither write nor look without its session, and it cannot open another one in
-- the old mode. Sessions are locked first, as a batch locks them.
LOCK TABLE {table_sessions}, {table} IN ACCESS EXCLUSIVE MODE;
DELETE FROM {table_sessions};

DO $$ BEGIN
    IF EXISTS (SELECT FROM {table}) THEN
        RAISE 'the key mode changes only while the table is empty, and {table} holds locks';
    END IF;
END $$;

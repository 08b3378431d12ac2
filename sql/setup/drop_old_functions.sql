DO $$
DECLARE
    v_table text := trim(both '"' FROM '{name}');
    -- The first release's functions have no set in their names.
    v_first_release text[] := ARRAY(
        SELECT v_table || '_' || name
        FROM unnest(ARRAY['apply', 'begin', 'claimed_rows', 'describe', 'end_session', 'evict', 'expire',
                          'forget', 'judge', 'look', 'micros', 'new_rows', 'open_session', 'perform',
                          'row_keys', 'session_backend', 'xid_lock']) AS name);
    v_function regprocedure;
BEGIN
    FOR v_function IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = '{schema}'::regnamespace
          AND (proname = ANY (v_first_release) OR starts_with(proname, v_table || '$'))
          AND NOT starts_with(proname, v_table || '${set}_')
    LOOP
        EXECUTE 'DROP FUNCTION ' || v_function;
    END LOOP;
END $$;

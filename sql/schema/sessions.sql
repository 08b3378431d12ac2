-- Registers a new connection, and returns the table's version and key mode as they are now.
-- On a standby it fails, which is how a coordinator finds the primary among several hosts.
CREATE FUNCTION {table_open_session}(
    p_session bigint, p_coordinator bigint, p_await_standby boolean,
    OUT version integer, OUT key_mode text
) LANGUAGE plpgsql AS $$
BEGIN
    -- A replaced primary still takes writes, but no standby confirms them.
    PERFORM set_config('synchronous_commit', CASE WHEN p_await_standby THEN 'on' ELSE 'off' END, true);
    -- Inserted before the mode is read: a change of mode then either deletes it or is seen.
    INSERT INTO {table_sessions} (id, coordinator) VALUES (p_session, p_coordinator);
    SELECT m.version, m.key_mode INTO version, key_mode FROM {table_meta} m;
END $$;

-- The backend that is inside a batch of this session, found by the lock on the session's row.
CREATE FUNCTION {table_session_backend}(p_session bigint)
RETURNS TABLE (pid integer, awaits_client boolean) LANGUAGE sql STABLE AS $$
    SELECT a.pid, a.wait_event_type IS NOT DISTINCT FROM 'Client'
    FROM {table_sessions} s JOIN pg_stat_activity a ON a.backend_xid = s.xmax
    WHERE s.id = p_session
$$;

-- Once this has committed, no batch of the session is running, and none can start.
CREATE FUNCTION {table_end_session}(p_session bigint) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM {table_begin}();
    -- A backend that got half a request, or cannot send its reply, would hold its locks for good.
    PERFORM pg_terminate_backend(pid) FROM {table_session_backend}(p_session) WHERE awaits_client;
    DELETE FROM {table_sessions} WHERE id = p_session;
END $$;

-- Registers a new connection, and returns the table's version and key mode as they are now.
-- On a standby it fails, which is how a coordinator finds the primary among several hosts.
CREATE FUNCTION {fn_open_session}(
    p_session bigint, p_coordinator bigint, p_await_standby boolean,
    OUT version integer, OUT key_mode text, OUT origin bigint, OUT advanced_fence bigint
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM {fn_begin}();
    -- A replaced primary still takes writes, but no standby confirms them. With one host there is
    -- nowhere else to go, and a connection can at least report on the database's health.
    IF NOT p_await_standby THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    -- Inserted before the mode is read: a change of mode then either deletes it or is seen.
    INSERT INTO {table_sessions} (id, coordinator, table_file)
    VALUES (p_session, p_coordinator, pg_relation_filenode('{table_sessions}'));
    SELECT m.version, m.key_mode INTO version, key_mode FROM {table_meta} m;

    origin := {fn_origin}();
    UPDATE {table_meta} SET fence_origin = origin WHERE fence_origin IS DISTINCT FROM origin;
    IF FOUND THEN
        advanced_fence := {fn_advance_fence}();
    END IF;
END $$;

-- Locks the session's row until this transaction ends, and returns its coordinator.
--
-- The row lock is also a write. So even a transaction that changes nothing waits for the standby,
-- and cannot confirm rows that an earlier, unconfirmed commit left behind.
CREATE FUNCTION {fn_lock_session}(p_session bigint, OUT coordinator bigint) LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed'
       OR current_setting('synchronous_commit') <> 'on'
       OR current_setting('client_min_messages') = 'error' THEN
        PERFORM {fn_begin}();
    END IF;
    -- A session that has come back with a restored dump must not go on drawing that dump's fences.
    SELECT s.coordinator INTO coordinator FROM {table_sessions} s
    WHERE id = p_session AND table_file = pg_relation_filenode(tableoid) FOR SHARE;
    IF NOT FOUND THEN
        RAISE 'this session has been ended' USING ERRCODE = 'RL001';
    END IF;
END $$;

-- What a transaction that only reads does in place of `lock_session`.
--
-- Suppose that the standby has been promoted, and this primary runs on. It would name holders that
-- have long left, and call rows free that are held. With `p_needs_proof`, the transaction commits
-- only once the standby has confirmed that it still follows this server.
CREATE FUNCTION {fn_check_session}(p_session bigint, p_needs_proof boolean, OUT coordinator bigint)
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE 'the database is read-only' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    IF p_needs_proof AND current_setting('synchronous_standby_names') <> '' THEN
        coordinator := {fn_lock_session}(p_session);
        RETURN;
    END IF;
    SELECT s.coordinator INTO coordinator FROM {table_sessions} s WHERE id = p_session;
    IF NOT FOUND THEN
        RAISE 'this session has been ended' USING ERRCODE = 'RL001';
    END IF;
END $$;

-- The backend that is inside a batch of this session, found by the lock on the session's row.
CREATE FUNCTION {fn_session_backend}(p_session bigint)
RETURNS TABLE (pid integer, awaits_client boolean) LANGUAGE sql STABLE AS $$
    SELECT a.pid, a.wait_event_type IS NOT DISTINCT FROM 'Client'
    FROM {table_sessions} s JOIN pg_stat_activity a ON a.backend_xid = s.xmax
    WHERE s.id = p_session
$$;

-- Once this has committed, no batch of the session is running, and none can start.
CREATE FUNCTION {fn_end_session}(p_session bigint) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM {fn_begin}();
    -- A backend that got half a request, or cannot send its reply, would hold its locks for good.
    PERFORM pg_terminate_backend(pid) FROM {fn_session_backend}(p_session) WHERE awaits_client;
    DELETE FROM {table_sessions} WHERE id = p_session;
END $$;

-- Ends transactions whose leases have lapsed, until it has reached either limit, and returns them.
-- `evicted` is false where only the lease was dropped. If that fails, the one row has the `error`.
CREATE FUNCTION {fn_expire}(p_silence_ms bigint, p_grace_ms bigint, p_max_xids integer, p_max_rows bigint)
RETURNS TABLE (lapsed text, evicted boolean, error text)
LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
SET lock_timeout = '500ms'
AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    -- Nobody is known to have been able to renew before this.
    v_reachable timestamptz := greatest(v_now - p_silence_ms * interval '1 ms', pg_postmaster_start_time());
    v_meta {table_meta};
    v_xid text;
    v_rows bigint;
    v_due text[];
    v_evicted text[];
BEGIN
    -- Without leases, an idle coordinator writes nothing.
    IF NOT EXISTS (SELECT FROM {table_leases} WHERE xid > '') THEN
        RETURN;
    END IF;
    PERFORM {fn_begin}();
    SELECT * INTO v_meta FROM {table_meta} FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF v_meta.swept_at < v_reachable THEN
        v_meta.grace_before := v_reachable;
        v_meta.grace_until := v_now + p_grace_ms * interval '1 ms';
    END IF;

    FOR v_xid IN
        SELECT xid FROM {table_leases}
        WHERE expires_at < v_now AND (renewed_at >= v_meta.grace_before OR v_now >= v_meta.grace_until)
        ORDER BY expires_at LIMIT p_max_xids
    LOOP
        -- An xid that is busy, or has a row in someone's open transaction, would hold up all others.
        CONTINUE WHEN NOT pg_try_advisory_xact_lock({fn_xid_lock}(v_xid));
        v_rows := (SELECT count(*) FROM (SELECT FROM {table} WHERE xid = v_xid FOR UPDATE SKIP LOCKED) AS locked);
        CONTINUE WHEN v_rows < (SELECT count(*) FROM {table} WHERE xid = v_xid);
        v_due := v_due || v_xid;
        p_max_rows := p_max_rows - v_rows;
        EXIT WHEN p_max_rows <= 0;
    END LOOP;

    BEGIN
        -- Read again under the locks, since a renewal or a mark may have come first.
        WITH dropped AS (
            DELETE FROM {table_leases} WHERE xid = ANY (v_due) AND v_now - expires_at > interval '0' RETURNING xid
        )
        SELECT array_agg(xid) INTO v_due FROM dropped;
        v_evicted := ARRAY(SELECT xid FROM {table} WHERE xid = ANY (v_due) GROUP BY xid HAVING max(status) = 0);
        IF v_evicted <> '{}' THEN
            PERFORM {fn_evict}(v_evicted, 'expired', NULL, 'the lease lapsed');
        END IF;
        RETURN QUERY SELECT due, due = ANY (v_evicted), NULL FROM unnest(v_due) AS due;
    EXCEPTION WHEN OTHERS THEN
        -- The sweep is still recorded. Otherwise the next would take its failure for an outage,
        -- spare every lease, and seem to succeed.
        error := format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE);
        RETURN NEXT;
    END;

    UPDATE {table_meta}
    SET swept_at = clock_timestamp(), grace_before = v_meta.grace_before, grace_until = v_meta.grace_until;
END $$;

-- Deletes what has outlived its use, up to `p_limit` rows a table, and counts the most in any one.
CREATE FUNCTION {fn_forget}(p_closure_ms bigint, p_audit_ms bigint, p_limit integer)
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET jit = off
SET lock_timeout = '500ms'
AS $$
DECLARE
    v_idle text[];
    v_closures bigint;
    v_entries bigint;
BEGIN
    -- Whatever a crash undoes here is done again.
    PERFORM set_config('synchronous_commit', 'off', true);

    -- A closed xid gains no rows, so it is idle from the first time that it is seen without any.
    v_idle := ARRAY(SELECT xid FROM {table_closures} WHERE idle_since IS NULL);
    v_idle := ARRAY(SELECT x FROM unnest(v_idle) AS x WHERE NOT EXISTS (SELECT FROM {table} WHERE xid = x OFFSET 0));
    UPDATE {table_closures} SET idle_since = now() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {table_closures} WHERE xid = ANY (v_idle) FOR UPDATE SKIP LOCKED));
    DELETE FROM {table_closures} WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {table_closures} WHERE idle_since < now() - p_closure_ms * interval '1 ms'
        LIMIT p_limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_closures = ROW_COUNT;
    DELETE FROM {table_audit} WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {table_audit} WHERE at < now() - p_audit_ms * interval '1 ms'
        LIMIT p_limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_entries = ROW_COUNT;

    DELETE FROM {table_claims} WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {table_claims} WHERE greatest(expires_at, wake_until) < now() FOR UPDATE SKIP LOCKED));
    -- Connections are replaced twice an hour. One that loses its row all the same opens another.
    DELETE FROM {table_sessions} WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {table_sessions} WHERE opened_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED));
    RETURN greatest(v_closures, v_entries);
END $$;

-- The leases that were renewed before `grace_before` are spared until `grace_until`. An outage that
-- no sweep has recorded yet is taken to end now.
CREATE FUNCTION {fn_grace}(
    p_now timestamptz, p_silence_ms bigint, p_grace_ms bigint, OUT grace_before timestamptz, OUT grace_until timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    -- Nobody is known to have been able to renew before this.
    v_reachable timestamptz := greatest(p_now - p_silence_ms * interval '1 ms', pg_postmaster_start_time());
    v_swept_at timestamptz;
BEGIN
    SELECT m.swept_at, m.grace_before, m.grace_until INTO v_swept_at, grace_before, grace_until FROM {table_meta} m;
    IF v_swept_at < v_reachable THEN
        grace_before := v_reachable;
        grace_until := p_now + p_grace_ms * interval '1 ms';
    END IF;
END $$;

-- Records a sweep, and returns the xids whose leases have lapsed and are not spared after an outage.
-- It returns null if there are no leases, or if another coordinator is sweeping.
CREATE FUNCTION {fn_due_leases}(p_silence_ms bigint, p_grace_ms bigint, p_max_xids integer)
RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
SET lock_timeout = '500ms'
AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_grace record;
BEGIN
    -- Without leases, an idle coordinator writes nothing.
    IF NOT EXISTS (SELECT FROM {table_leases} WHERE xid > '') THEN
        RETURN NULL;
    END IF;
    PERFORM {fn_begin}();
    PERFORM FROM {table_meta} FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT * INTO v_grace FROM {fn_grace}(v_now, p_silence_ms, p_grace_ms);
    UPDATE {table_meta} SET swept_at = v_now, grace_before = v_grace.grace_before, grace_until = v_grace.grace_until;
    RETURN ARRAY(
        SELECT xid FROM {table_leases}
        WHERE expires_at < v_now AND (renewed_at >= v_grace.grace_before OR v_now >= v_grace.grace_until)
        ORDER BY expires_at LIMIT p_max_xids);
END $$;

-- Locks xids with all of their rows until it has reached `p_max_rows`, and returns them. It passes
-- over one that is busy or has a row in someone's open transaction, which would hold up all others.
CREATE FUNCTION {fn_lock_idle_xids}(p_xids text[], p_max_rows bigint) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    v_xid text;
    v_rows bigint;
    v_locked text[] := '{}';
BEGIN
    FOREACH v_xid IN ARRAY p_xids LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock({fn_xid_lock}(v_xid));
        v_rows := (SELECT count(*) FROM (SELECT FROM {table} WHERE xid = v_xid FOR UPDATE SKIP LOCKED) AS locked);
        CONTINUE WHEN v_rows < (SELECT count(*) FROM {table} WHERE xid = v_xid);
        v_locked := v_locked || v_xid;
        p_max_rows := p_max_rows - v_rows;
        EXIT WHEN p_max_rows <= 0;
    END LOOP;
    RETURN v_locked;
END $$;

-- Ends transactions whose leases have lapsed, and returns them. `evicted` is false where only the
-- lease was dropped. If that fails, the one row has the `error`.
CREATE FUNCTION {fn_end_leases}(
    p_xids text[], p_max_rows bigint,
    -- Those of the xids that have rows in other partitions, and those that are rolling back there.
    p_held_elsewhere text[] = '{}', p_marked_elsewhere text[] = '{}'
) RETURNS TABLE (lapsed text, evicted boolean, error text)
LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
SET lock_timeout = '500ms'
AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_due text[];
    v_evicted text[];
BEGIN
    PERFORM {fn_begin}();
    v_due := {fn_lock_idle_xids}(p_xids, p_max_rows);
    BEGIN
        -- Read again under the locks, since a renewal or a mark may have come first.
        WITH dropped AS (
            DELETE FROM {table_leases} WHERE xid = ANY (v_due) AND v_now - expires_at > interval '0' RETURNING xid
        )
        SELECT array_agg(xid) INTO v_due FROM dropped;
        v_evicted := ARRAY(
            SELECT due FROM unnest(v_due) AS due, LATERAL (SELECT max(status) FROM {table} WHERE xid = due) AS here (status)
            WHERE coalesce(here.status = 0, due = ANY (p_held_elsewhere)) AND due <> ALL (p_marked_elsewhere));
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
END $$;

-- One sweep of a table that is not partitioned.
CREATE FUNCTION {fn_expire}(p_silence_ms bigint, p_grace_ms bigint, p_max_xids integer, p_max_rows bigint)
RETURNS TABLE (lapsed text, evicted boolean, error text) LANGUAGE plpgsql AS $$
DECLARE
    v_due text[] := {fn_due_leases}(p_silence_ms, p_grace_ms, p_max_xids);
BEGIN
    IF v_due <> '{}' THEN
        RETURN QUERY SELECT * FROM {fn_end_leases}(v_due, p_max_rows);
        -- A long sweep is no outage.
        UPDATE {table_meta} SET swept_at = clock_timestamp();
    END IF;
END $$;

-- Releases and closes xids that their owners did not end, and records it. The caller holds their
-- advisory locks. Returns the rows that it freed.
CREATE FUNCTION {table_evict}(p_xids text[], p_action text, p_operator text, p_reason text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    v_freed text[];
BEGIN
    WITH freed AS (
        DELETE FROM {table} WHERE xid = ANY (p_xids) RETURNING xid::text COLLATE "C" AS xid, row_key::text
    ), audited AS (
        INSERT INTO {table_audit} (at, xid, action, operator, reason, row_keys)
        SELECT clock_timestamp(), xid, p_action, p_operator, p_reason, array_remove(array_agg(row_key), NULL)
        FROM (TABLE freed UNION ALL SELECT unnest(p_xids), NULL) AS every_xid
        GROUP BY xid
    )
    SELECT coalesce(array_agg(row_key), '{}') INTO v_freed FROM freed;

    DELETE FROM {table_leases} WHERE xid = ANY (p_xids);
    INSERT INTO {table_closures} SELECT unnest(p_xids), p_action, clock_timestamp()
    ON CONFLICT (xid) DO UPDATE SET reason = excluded.reason, idle_since = excluded.idle_since;
    RETURN v_freed;
END $$;

-- Carries out one of the less common writes. The caller holds the xid's advisory lock.
CREATE FUNCTION {table_perform}(p_request jsonb, OUT note text, OUT freed text[]) LANGUAGE plpgsql AS $$
DECLARE
    v_xid text := p_request ->> 'xid';
    v_branch bigint := p_request ->> 'branch_id';
    v_closed text;
BEGIN
    CASE p_request ->> 'operation'
    WHEN 'release_branch' THEN
        WITH stayed AS (
            UPDATE {table}
            SET branch_id = (array_remove(branch_id || more_branches, v_branch))[1],
                more_branches = nullif((array_remove(branch_id || more_branches, v_branch))[2:], '{}'),
                gmt_modified = localtimestamp
            WHERE xid = v_xid AND more_branches IS NOT NULL AND v_branch = ANY (branch_id || more_branches)
        ), gone AS (
            -- Written so that the planner cannot choose Seata's index on branch_id.
            DELETE FROM {table} WHERE xid = v_xid AND branch_id || more_branches = ARRAY[v_branch]
            RETURNING row_key
        )
        SELECT array_agg(row_key) INTO freed FROM gone;

    WHEN 'release_rows' THEN
        WITH gone AS (
            DELETE FROM {table}
            WHERE row_key = ANY (ARRAY(SELECT (p_request ->> 'resource') || '^^^' || r
                                       FROM jsonb_array_elements_text(p_request -> 'rows') r))
              -- With `=`, statistics from an empty table choose the xid index, and compare every
              -- key with every other.
              AND xid IS NOT DISTINCT FROM v_xid
            RETURNING row_key
        )
        SELECT array_agg(row_key) INTO freed FROM gone;

    WHEN 'force_release' THEN
        -- A repeated order is not recorded twice.
        IF NOT EXISTS (SELECT FROM {table_closures} WHERE xid = v_xid AND reason = 'forced')
           OR EXISTS (SELECT FROM {table} WHERE xid = v_xid) THEN
            freed := {table_evict}(ARRAY[v_xid], 'forced', p_request ->> 'operator', p_request ->> 'reason');
        END IF;

    WHEN 'mark_rollbacking' THEN
        INSERT INTO {table_closures} VALUES (v_xid, 'rollbacking', NULL)
        ON CONFLICT (xid) DO UPDATE SET idle_since = NULL
        RETURNING reason INTO v_closed;
        DELETE FROM {table_leases} WHERE xid = v_xid;
        UPDATE {table} SET status = 1, gmt_modified = localtimestamp WHERE xid = v_xid AND status <> 1;
        note := CASE WHEN v_closed IN ('expired', 'forced') THEN 'closed ' || v_closed ELSE 'marked -' END
            || ' ' || v_xid;
        RETURN;

    WHEN 'renew' THEN
        UPDATE {table_leases}
        SET expires_at = greatest(expires_at, clock_timestamp() + (p_request ->> 'lease_ms')::bigint * interval '1 ms'),
            renewed_at = clock_timestamp()
        WHERE xid = v_xid
        RETURNING 'renewed ' || {table_micros}(expires_at - renewed_at) || ' ' || v_xid INTO note;
        IF NOT FOUND THEN
            -- `closed` tells an owner that its locks are gone, and a rollbacking xid still has them.
            SELECT reason INTO v_closed FROM {table_closures} WHERE xid = v_xid AND reason <> 'rollbacking';
            note := coalesce('closed ' || v_closed, 'no_lease -') || ' ' || v_xid;
        END IF;
        RETURN;
    END CASE;

    -- Left behind, the lease would one day end the rows of an acquire that asked for none.
    DELETE FROM {table_leases} WHERE xid = v_xid AND NOT EXISTS (SELECT FROM {table} WHERE xid = v_xid);
    note := concat_ws(' ', 'released', coalesce(cardinality(freed), 0), v_xid);
END $$;

-- The two halves of an acquire. `apply` says what the arguments are.

-- Inserts the rows that are free, in the order given, and counts them. With `p_only`, just those.
CREATE FUNCTION {table_insert}(
    p_xids text[], p_branches bigint[], p_transaction_ids bigint[], p_owners text[],
    p_resources text[], p_tables text[], p_row_requests integer[], p_row_tables integer[], p_row_pks text[],
    p_only text[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamp(0) := localtimestamp;
    v_inserted bigint;
BEGIN
    INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk,
                         gmt_create, gmt_modified, owner)
    SELECT concat_ws('^^^', p_resources[t], p_tables[t], pk), p_xids[r], p_transaction_ids[r], p_branches[r],
           p_resources[t], p_tables[t], pk, v_now, v_now, p_owners[r]
    FROM (SELECT unnest(p_row_requests), unnest(p_row_tables), unnest(p_row_pks)) AS w (r, t, pk)
    WHERE p_only IS NULL OR concat_ws('^^^', p_resources[t], p_tables[t], pk) IN (SELECT unnest(p_only))
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS v_inserted = ROW_COUNT;
    RETURN v_inserted;
END $$;

-- Decides the acquires of a batch in which not everything was plain. It removes the new rows of
-- those that it refuses, records the re-entry of the others, and returns a note for each refusal.
CREATE FUNCTION {table_judge}(
    p_xids text[], p_branches bigint[], p_row_requests integer[], p_row_keys text[],
    p_claimed_rows integer[], p_max_holders integer
) RETURNS TABLE (verdict text, request integer, row_no bigint, detail text) LANGUAGE plpgsql AS $$
DECLARE
    v_this xid := pg_current_xact_id()::xid;
BEGIN
    RETURN QUERY
    WITH seen AS MATERIALIZED (
        SELECT w.r, w.n, l.place, l.status, l.lock,
               CASE WHEN l.place IS NULL THEN 'missed'
                    WHEN l.lock IS DISTINCT FROM NULL THEN 'held'
                    WHEN l.is_new THEN 'new'
                    WHEN p_branches[w.r] = ANY (l.branches) THEN 'repeated'
                    ELSE 'reentered' END AS state
        FROM unnest(p_row_requests, p_row_keys) WITH ORDINALITY AS w (r, row_key, n)
        -- OFFSET keeps this a lookup by key, whatever the statistics say.
        LEFT JOIN LATERAL (
            SELECT l.ctid AS place, l.status, l.xmin = v_this AS is_new,
                   l.branch_id || l.more_branches AS branches,
                   CASE WHEN l.xid IS DISTINCT FROM p_xids[w.r] THEN l END AS lock
            FROM {table} l WHERE l.row_key = w.row_key OFFSET 0) l ON true
    ), judged AS MATERIALIZED (
        SELECT s.r, c.reason,
               CASE WHEN c.reason IS NOT NULL AND s.changes THEN 'closed'
                    WHEN s.held THEN 'held'
                    WHEN s.missed THEN 'missed'
                    WHEN s.claimed THEN 'gave_way' END AS refusal
        FROM (SELECT r, bool_or(state <> 'repeated') AS changes, bool_or(state = 'held') AS held,
                     bool_or(state = 'missed') AS missed,
                     bool_or(state = 'new' AND n IN (SELECT unnest(p_claimed_rows))) AS claimed
              FROM seen GROUP BY r) s
        LEFT JOIN LATERAL (SELECT reason FROM {table_closures} WHERE xid = p_xids[s.r] OFFSET 0) c ON true
    ), undone AS (
        DELETE FROM {table} WHERE ctid = ANY (ARRAY(
            SELECT place FROM seen
            WHERE state = 'new' AND r = ANY (ARRAY(SELECT r FROM judged WHERE refusal IS NOT NULL))))
    ), reentered AS (
        UPDATE {table} l SET more_branches = l.more_branches || p_branches[s.r], gmt_modified = localtimestamp
        FROM seen s
        WHERE l.ctid = s.place
          AND s.state = 'reentered' AND s.r = ANY (ARRAY(SELECT r FROM judged WHERE refusal IS NULL))
    )
    SELECT refusal, r, NULL::bigint, reason FROM judged WHERE refusal IS NOT NULL
    UNION ALL
    SELECT 'holder', r, n, {table_describe}(lock)
    FROM (SELECT r, n, lock FROM seen WHERE state = 'held' ORDER BY status DESC, n LIMIT p_max_holders) h;
END $$;

-- The rows for which another coordinator's waiters asked before this one's did.
CREATE FUNCTION {table_claimed_rows}(
    p_coordinator bigint, p_gives_way boolean[], p_row_requests integer[], p_row_keys text[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    v_rows integer[];
    v_turns text[];
BEGIN
    SELECT array_agg(w.n) FILTER (WHERE c.first <> p_coordinator),
           array_agg(w.row_key) FILTER (WHERE c.first = p_coordinator)
    INTO v_rows, v_turns
    FROM unnest(p_row_requests, p_row_keys) WITH ORDINALITY AS w (r, row_key, n),
    LATERAL (SELECT coordinator AS first FROM {table_claims}
             WHERE row_key = w.row_key AND expires_at > now() ORDER BY since, coordinator LIMIT 1) c
    WHERE p_gives_way[w.r];

    -- This is our turn, so our next claim goes to the back. Waiting here for our own probe could deadlock.
    IF v_turns IS NOT NULL THEN
        DELETE FROM {table_claims} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table_claims}
            WHERE row_key = ANY (v_turns) AND coordinator = p_coordinator FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN v_rows;
END $$;

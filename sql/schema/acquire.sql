-- Parts of an acquire. `apply` says what the arguments are.

-- The rows to insert, in the order given. The planner inlines this.
CREATE FUNCTION {table_new_rows}(
    p_xids text[], p_branches bigint[], p_transaction_ids bigint[], p_owners text[],
    p_resources text[], p_tables text[], p_row_requests integer[], p_row_tables integer[], p_row_pks text[],
    p_now timestamp
) RETURNS TABLE (row_key text, xid text, transaction_id bigint, branch_id bigint, resource_id text,
                 table_name text, pk text, gmt_create timestamp, gmt_modified timestamp, owner text)
LANGUAGE sql STABLE AS $$
    SELECT concat_ws('^^^', p_resources[t], p_tables[t], pk), p_xids[r], p_transaction_ids[r], p_branches[r],
           p_resources[t], p_tables[t], pk, p_now, p_now, p_owners[r]
    FROM (SELECT unnest(p_row_requests), unnest(p_row_tables), unnest(p_row_pks)) AS w (r, t, pk)
$$;

-- Decides the acquires of a batch in which not everything was plain. It removes the new rows of
-- those that it refuses, records the re-entry of the others, and returns a note for each refusal.
CREATE FUNCTION {table_judge}(
    p_xids text[], p_branches bigint[], p_row_requests integer[], p_row_keys text[],
    p_all_new boolean, p_claimed_rows integer[], p_max_holders integer,
    OUT refused integer[], OUT notes text[]
) LANGUAGE plpgsql AS $$
DECLARE
    v_this xid := pg_current_xact_id()::xid;
BEGIN
    WITH seen AS MATERIALIZED (
        SELECT w.r, w.n, l.place, l.status, l.lock,
               CASE WHEN l.place IS NULL THEN 'missed'
                    WHEN l.lock IS DISTINCT FROM NULL THEN 'held'
                    WHEN l.is_new OR p_all_new THEN 'new'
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
        SELECT s.r,
               CASE WHEN c.reason IS NOT NULL AND s.changes THEN c.reason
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
    SELECT array_agg(r),
           array_agg(concat_ws(' ', 'refused', refusal, r)) || ARRAY(
               SELECT concat_ws(' ', 'holder', n, {table_describe}(lock))
               FROM (SELECT n, lock FROM seen WHERE state = 'held' ORDER BY status DESC, n LIMIT p_max_holders) h)
    INTO refused, notes
    FROM judged WHERE refusal IS NOT NULL;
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

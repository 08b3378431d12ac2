-- Reads the holders of some rows in one snapshot, rollbacking ones first. It waits for no writer.
-- The arguments have the form of those of `apply`, and so has the reason for the settings.
CREATE FUNCTION {table_look}(
    p_session bigint,
    -- One element a look: the xid whose rows do not count, and how long to claim the held rows for.
    p_except text[], p_claims_ms bigint[],
    p_resources text[], p_tables text[],
    p_row_requests integer[], p_row_tables integer[], p_row_pks text[],
    p_max_holders integer
) RETURNS TABLE (row_no bigint, detail text)
LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
SET lock_timeout = '100ms'
AS $$
DECLARE
    v_coordinator bigint;
    v_keys text[] := {table_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks);
    v_claimed bigint[];
BEGIN
    -- A standby, or a primary that has been replaced, would name holders that have long left.
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE 'the database is read-only' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    SELECT coordinator INTO v_coordinator FROM {table_sessions} WHERE id = p_session;
    IF NOT FOUND THEN
        RAISE 'this session has been ended' USING ERRCODE = 'RL001';
    END IF;

    FOR row_no, detail IN
        SELECT n, {table_describe}(lock) FROM (
            SELECT w.n, l.lock
            FROM unnest(p_row_requests, v_keys) WITH ORDINALITY AS w (r, row_key, n),
            LATERAL (SELECT l AS lock, l.xid, l.status FROM {table} l WHERE l.row_key = w.row_key OFFSET 0) l
            WHERE (l.xid = p_except[w.r]) IS NOT TRUE
            ORDER BY l.status DESC, w.n LIMIT p_max_holders) AS held
    LOOP
        IF p_claims_ms[p_row_requests[row_no]] IS NOT NULL THEN
            v_claimed := v_claimed || row_no;
        END IF;
        RETURN NEXT;
    END LOOP;

    -- Only a held row is claimed, so a free one is passed over for one lifetime of a claim at most.
    IF v_claimed IS NOT NULL THEN
        INSERT INTO {table_claims} AS c
        SELECT v_keys[n], v_coordinator, now(), now() + p_claims_ms[p_row_requests[n]] * interval '1 ms'
        FROM unnest(v_claimed) AS n
        ON CONFLICT (row_key, coordinator) DO UPDATE
        SET since = CASE WHEN c.expires_at > now() THEN c.since ELSE excluded.since END,
            expires_at = excluded.expires_at;
    END IF;
END $$;

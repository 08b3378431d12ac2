-- One batch of writes, in one transaction. It returns a note for each refused acquire, each release
-- that freed rows and each other request, and last the fence of all acquires that it did not refuse.
--
-- Acquires in a batch share no row, and an xid has either acquires or one other request.
--
-- Batches cannot deadlock with each other. Each takes its xids' locks in one order, then inserts in
-- one order, and after that touches only rows of those xids and rows that it has freed itself.
CREATE FUNCTION {table_apply}(
    p_session bigint,
    -- One element an acquire. The last two are null if no acquire needs them.
    p_xids text[], p_branches bigint[], p_transaction_ids bigint[], p_owners text[],
    p_leases_ms bigint[], p_gives_way boolean[],
    -- One element a table.
    p_resources text[], p_tables text[],
    -- One element a row, sorted: the numbers of its acquire and its table, and its pk.
    p_row_requests integer[], p_row_tables integer[], p_row_pks text[],
    -- The xids to release whole, those of them to close, and the requests for `perform`.
    p_releases text[], p_closes text[], p_others text[],
    p_max_holders integer
) RETURNS TABLE (verdict text, request integer, holder text, number bigint, detail text)
LANGUAGE plpgsql
-- The table is nearly empty yet full of dead rows, and its statistics are always wrong. Index
-- lookups suit every size, and they mark dead entries as they pass.
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
-- Someone's open transaction on one key must not hold up the rest: the coordinator splits the batch.
SET lock_timeout = '100ms'
AS $$
DECLARE
    v_coordinator bigint;
    v_others jsonb[] := p_others::jsonb[];
    v_other jsonb;
    v_named text[] := p_xids || p_releases;
    v_missing bigint := cardinality(p_row_pks);
    v_rows text[];
    v_freed text[];
    v_keys text[];
    v_claimed integer[];
BEGIN
    FOREACH v_other IN ARRAY v_others LOOP
        v_named := v_named || (v_other ->> 'xid');
    END LOOP;

    -- The row lock is also a write. So even a batch that changes nothing waits for the standby, and
    -- cannot confirm rows that an earlier, unconfirmed commit left behind.
    SELECT coordinator, {table_begin}() INTO v_coordinator FROM {table_sessions} WHERE id = p_session FOR SHARE;
    IF NOT FOUND THEN
        RAISE 'this session has been ended' USING ERRCODE = 'RL001';
    END IF;
    PERFORM pg_advisory_xact_lock(k) FROM (SELECT {table_xid_lock}(unnest(v_named)) AS k ORDER BY 1) AS sorted;

    -- Inserts come before deletes. The other way round, two batches each free a row that the other wants.
    IF v_missing > 0 THEN
        v_missing := v_missing - {table_insert}(p_xids, p_branches, p_transaction_ids, p_owners,
            p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, NULL);
    END IF;

    IF p_releases <> '{}' THEN
        verdict := 'released';
        FOR holder, number, v_rows IN
            WITH leases AS (DELETE FROM {table_leases} WHERE xid = ANY (p_releases)),
                 gone AS (DELETE FROM {table} WHERE xid = ANY (p_releases) RETURNING xid, row_key)
            SELECT xid::text, count(*), array_agg(row_key::text) FILTER (WHERE v_missing > 0) FROM gone GROUP BY xid
        LOOP
            v_freed := v_freed || v_rows;
            RETURN NEXT;
        END LOOP;
    END IF;
    IF p_closes <> '{}' THEN
        INSERT INTO {table_closures} SELECT unnest(p_closes), 'released', now()
        ON CONFLICT (xid) DO UPDATE SET idle_since = excluded.idle_since;
    END IF;
    FOREACH v_other IN ARRAY v_others LOOP
        holder := v_other ->> 'xid';
        SELECT * INTO verdict, number, detail, v_rows FROM {table_perform}(v_other);
        v_freed := v_freed || v_rows;
        RETURN NEXT;
    END LOOP;
    IF p_xids = '{}' THEN
        RETURN;
    END IF;

    -- The handoff: a row passes to its next holder in the commit that releases it.
    IF v_missing > 0 AND v_freed IS NOT NULL THEN
        v_missing := v_missing - {table_insert}(p_xids, p_branches, p_transaction_ids, p_owners,
            p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_freed);
    END IF;

    IF p_gives_way IS NOT NULL THEN
        v_keys := {table_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks);
        v_claimed := {table_claimed_rows}(v_coordinator, p_gives_way, p_row_requests, v_keys);
    END IF;
    IF v_missing > 0 OR v_claimed IS NOT NULL OR EXISTS (SELECT FROM {table_closures} WHERE xid = ANY (p_xids)) THEN
        v_keys := coalesce(v_keys, {table_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks));
        holder := NULL;
        FOR verdict, request, number, detail IN
            SELECT * FROM {table_judge}(p_xids, p_branches, p_row_requests, v_keys, v_claimed, p_max_holders)
        LOOP
            IF p_leases_ms IS NOT NULL THEN
                p_leases_ms[request] := NULL;
            END IF;
            RETURN NEXT;
        END LOOP;
    END IF;

    IF p_leases_ms IS NOT NULL THEN
        INSERT INTO {table_leases} AS l
        SELECT a.xid, clock_timestamp() + max(a.ms) * interval '1 ms', clock_timestamp()
        FROM unnest(p_xids, p_leases_ms) AS a (xid, ms)
        -- A closed xid was granted only a repeat, which changes nothing.
        WHERE a.ms IS NOT NULL AND NOT EXISTS (SELECT FROM {table_closures} WHERE xid = a.xid OFFSET 0)
        GROUP BY a.xid
        ON CONFLICT (xid) DO UPDATE
        SET expires_at = greatest(l.expires_at, excluded.expires_at), renewed_at = excluded.renewed_at;
    END IF;

    -- Drawn any earlier, it could be older than the fence of someone who held the row in between.
    verdict := 'fence';
    number := nextval('{table_fence}');
    RETURN NEXT;
END $$;

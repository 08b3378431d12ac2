-- One batch of writes, in one transaction. It returns notes of the form `verdict value subject`: for
-- each refused acquire and its holders, each release that freed rows, each other request, and last
-- the fence of all acquires that it did not refuse.
--
-- Acquires in a batch share no row, and an xid has either acquires or one other request. An array
-- that no request needs is null.
--
-- Batches cannot deadlock with each other. Each takes its xids' locks in one order, then inserts in
-- one order, and after that touches only rows of those xids and rows that it has freed itself.
CREATE FUNCTION {table_apply}(
    p_session bigint,
    -- Every xid in the batch, sorted.
    p_named text[],
    -- One element an acquire.
    p_xids text[], p_branches bigint[], p_transaction_ids bigint[], p_owners text[],
    p_leases_ms bigint[], p_gives_way boolean[],
    -- One element a table.
    p_resources text[], p_tables text[],
    -- One element a row, sorted: the numbers of its acquire and its table, and its pk.
    p_row_requests integer[], p_row_tables integer[], p_row_pks text[],
    -- The xids to release whole, those of them to close, and the requests for `perform`.
    p_releases text[], p_closes text[], p_others text[],
    p_expects_free boolean, p_max_holders integer
) RETURNS text[]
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
    v_now timestamp(0) := localtimestamp;
    v_coordinator bigint;
    v_item text;
    v_all_new boolean;
    v_count bigint;
    v_missing bigint;
    v_freed text[];
    v_keys text[];
    v_claimed integer[];
    v_step record;
    v_refused integer[];
    v_notes text[];
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' OR current_setting('synchronous_commit') <> 'on' THEN
        PERFORM {table_begin}();
    END IF;
    -- The row lock is also a write. So even a batch that changes nothing waits for the standby, and
    -- cannot confirm rows that an earlier, unconfirmed commit left behind.
    SELECT coordinator INTO v_coordinator FROM {table_sessions} WHERE id = p_session FOR SHARE;
    IF NOT FOUND THEN
        RAISE 'this session has been ended' USING ERRCODE = 'RL001';
    END IF;
    FOREACH v_item IN ARRAY p_named LOOP
        -- An assignment spares the query that PERFORM would start.
        v_item := pg_advisory_xact_lock({table_xid_lock}(v_item))::text;
    END LOOP;

    -- Inserts come before deletes. The other way round, two batches each free a row that the other wants.
    IF p_xids IS NOT NULL THEN
        IF p_expects_free THEN
            BEGIN
                INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
                SELECT * FROM {table_new_rows}(p_xids, p_branches, p_transaction_ids, p_owners,
                    p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_now);
                v_all_new := true;
            EXCEPTION WHEN unique_violation THEN
            END;
        END IF;
        IF v_all_new IS NULL THEN
            INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
            SELECT * FROM {table_new_rows}(p_xids, p_branches, p_transaction_ids, p_owners,
                p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_now)
            ON CONFLICT DO NOTHING;
            GET DIAGNOSTICS v_count = ROW_COUNT;
            v_missing := nullif(cardinality(p_row_pks) - v_count, 0);
        END IF;
    END IF;

    IF p_releases IS NOT NULL THEN
        DELETE FROM {table_leases} WHERE xid = ANY (p_releases);
        -- A lone release needs no grouping, and only a handoff needs the keys.
        IF v_missing IS NULL AND cardinality(p_releases) = 1 THEN
            DELETE FROM {table} WHERE xid = p_releases[1];
            GET DIAGNOSTICS v_count = ROW_COUNT;
            v_notes := ARRAY[concat_ws(' ', 'released', v_count, p_releases[1])];
        ELSIF v_missing IS NULL THEN
            WITH gone AS (DELETE FROM {table} WHERE xid = ANY (p_releases) RETURNING xid)
            SELECT ARRAY(SELECT concat_ws(' ', 'released', count(*), xid) FROM gone GROUP BY xid) INTO v_notes;
        ELSE
            WITH gone AS (DELETE FROM {table} WHERE xid = ANY (p_releases) RETURNING xid, row_key)
            SELECT ARRAY(SELECT concat_ws(' ', 'released', count(*), xid) FROM gone GROUP BY xid),
                   nullif(ARRAY(SELECT row_key::text FROM gone), '{}')
            INTO v_notes, v_freed;
        END IF;
        IF p_closes IS NOT NULL THEN
            INSERT INTO {table_closures} SELECT unnest(p_closes), 'released', now()
            ON CONFLICT (xid) DO UPDATE SET idle_since = excluded.idle_since;
        END IF;
    END IF;
    IF p_others IS NOT NULL THEN
        FOREACH v_item IN ARRAY p_others LOOP
            v_step := {table_perform}(v_item::jsonb);
            v_notes := v_notes || v_step.note;
            v_freed := v_freed || v_step.freed;
        END LOOP;
    END IF;
    IF p_xids IS NULL THEN
        RETURN v_notes;
    END IF;

    IF v_missing IS NOT NULL THEN
        v_notes := v_notes || 'met_a_lock'::text;
        -- The handoff: a row passes to its next holder in the commit that releases it.
        IF v_freed IS NOT NULL THEN
            INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
            SELECT * FROM {table_new_rows}(p_xids, p_branches, p_transaction_ids, p_owners,
                p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_now)
            -- Written so that the keys are hashed, and not joined in a loop.
            WHERE (row_key IN (SELECT unnest(v_freed))) IS TRUE
            ON CONFLICT DO NOTHING;
            GET DIAGNOSTICS v_count = ROW_COUNT;
            v_missing := nullif(v_missing - v_count, 0);
        END IF;
    END IF;

    IF p_gives_way IS NOT NULL THEN
        v_keys := {table_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks);
        v_claimed := {table_claimed_rows}(v_coordinator, p_gives_way, p_row_requests, v_keys);
    END IF;
    PERFORM FROM {table_closures} WHERE xid = ANY (p_xids);
    IF FOUND OR v_missing IS NOT NULL OR v_claimed IS NOT NULL THEN
        v_keys := coalesce(v_keys, {table_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks));
        SELECT refused, v_notes || notes INTO v_refused, v_notes
        FROM {table_judge}(p_xids, p_branches, p_row_requests, v_keys, v_all_new, v_claimed, p_max_holders);
    END IF;

    IF p_leases_ms IS NOT NULL THEN
        INSERT INTO {table_leases} AS l
        SELECT a.xid, clock_timestamp() + max(a.ms) * interval '1 ms', clock_timestamp()
        FROM unnest(p_xids, p_leases_ms) WITH ORDINALITY AS a (xid, ms, r)
        WHERE a.ms IS NOT NULL AND (a.r = ANY (v_refused)) IS NOT TRUE
          -- A closed xid was granted only a repeat, which changes nothing.
          AND (v_keys IS NULL OR NOT EXISTS (SELECT FROM {table_closures} WHERE xid = a.xid OFFSET 0))
        GROUP BY a.xid
        ON CONFLICT (xid) DO UPDATE
        SET expires_at = greatest(l.expires_at, excluded.expires_at), renewed_at = excluded.renewed_at;
    END IF;

    -- Drawn any earlier, it could be older than the fence of someone who held the row in between.
    RETURN v_notes || ('fence ' || nextval('{table_fence}'));
END $$;

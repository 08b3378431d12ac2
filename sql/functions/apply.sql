-- One batch of writes, in one transaction.
--
-- Acquires in a batch share no row, and an xid has either acquires or one other request. An array
-- that no request needs is null. The rows that it returns have these verdicts:
--
--   verdict                  for                                        with
--   fence                    all acquires that are not refused          amount
--   held, missed, gave_way   a refused acquire                          request
--   holder                   a row in the way of an acquire             request, row_no, holder
--   closed                   a refused acquire, mark or renewal         request or subject, reason
--   released                 a release, unless it freed nothing         subject, amount of rows
--   marked, no_lease         a mark, a refused renewal                  subject
--   renewed                  a renewal                                  subject, amount of microseconds
--   stranded                 a lease left without rows in a partition   subject, amount of microseconds
--   contended                the batch, if it met a row that was taken
--
-- Batches cannot deadlock with each other. Each takes its xids' locks in one order, then inserts in
-- one order, and after that touches only rows of those xids and rows that it has freed itself.
CREATE FUNCTION {fn_apply}(
    p_session bigint,
    -- How long to wait for another session's lock, before the coordinator splits the batch.
    p_lock_timeout text,
    -- Every xid in the batch, sorted.
    p_all_xids text[],
    -- One element an acquire.
    p_xids text[] = NULL, p_branches bigint[] = NULL, p_transaction_ids bigint[] = NULL, p_owners text[] = NULL,
    p_leases_ms bigint[] = NULL, p_gives_way boolean[] = NULL,
    -- One element a table.
    p_resources text[] = NULL, p_tables text[] = NULL,
    -- One element a row, sorted: the numbers of its acquire and its table, and its pk.
    p_row_requests integer[] = NULL, p_row_tables integer[] = NULL, p_row_pks text[] = NULL,
    -- The xids to release whole, those of them to close, and the requests for `perform`.
    p_releases text[] = NULL, p_closes text[] = NULL, p_others jsonb = NULL,
    -- How many rows the requests that name only an xid may touch. Null is any number.
    p_max_rows integer = NULL,
    -- What the coordinator expects of all the wanted rows, if anything: that they are 'free', or
    -- 'handed_over' by this batch's releases. A wrong guess costs only time.
    p_expected text = NULL,
    p_max_holders integer = NULL
) RETURNS TABLE (verdict text, request integer, subject text, amount bigint, reason text, row_no integer, holder {row})
LANGUAGE plpgsql
-- The table is nearly empty yet full of dead rows, and its statistics are always wrong. Index
-- lookups suit every size, and they mark dead entries as they pass.
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
AS $$
DECLARE
    v_now timestamp(0) := localtimestamp;
    -- Assigning to this spares the query that PERFORM would start.
    v_unused text := set_config('lock_timeout', p_lock_timeout, true);
    v_coordinator bigint;
    v_xid text;
    v_other jsonb;
    v_closed text[];
    v_all_new boolean := false;
    v_inserted bigint;
    v_missing bigint := 0;
    v_released text[];
    v_freed text[];
    v_keys text[];
    v_claimed integer[];
    v_judged record;
    v_refused integer[];
BEGIN
    -- 1. Lock the session. Whoever deletes its row knows that this batch has ended or cannot start.
    v_coordinator := {fn_lock_session}(p_session);

    -- 2. Lock the xids.
    FOREACH v_xid IN ARRAY p_all_xids LOOP
        v_unused := pg_advisory_xact_lock({fn_xid_lock}(v_xid))::text;
    END LOOP;

    -- 3. Insert the rows that are free. With the deletes first, two batches could each free a row
    -- that the other wants, and deadlock.
    IF p_xids IS NOT NULL THEN
        -- A closed xid inserts nothing, so its refusal waits for nobody's open transaction.
        SELECT ARRAY(SELECT xid FROM {table_closures} WHERE xid = ANY (p_xids)) INTO v_closed;
        IF p_expected = 'free' AND cardinality(v_closed) = 0 THEN
            BEGIN
                INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
                SELECT * FROM {fn_new_rows}(p_xids, p_branches, p_transaction_ids, p_owners,
                    p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_now);
                v_all_new := true;
            EXCEPTION WHEN unique_violation THEN
            END;
        END IF;
        IF p_expected = 'handed_over' THEN
            -- They are still held. One that is free after all is reported as missed.
            v_missing := cardinality(p_row_pks);
        ELSIF NOT v_all_new THEN
            INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
            SELECT * FROM {fn_new_rows}(p_xids, p_branches, p_transaction_ids, p_owners,
                p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_now)
            WHERE xid <> ALL (v_closed)
            ON CONFLICT DO NOTHING;
            GET DIAGNOSTICS v_inserted = ROW_COUNT;
            v_missing := cardinality(p_row_pks) - v_inserted;
        END IF;
    END IF;

    -- 4. Release, close, mark and renew. A delete runs only as far as its result is read, so
    -- `at_most` stops one that is too large before it has taken long.
    IF p_releases IS NOT NULL THEN
        DELETE FROM {table_leases} WHERE xid = ANY (p_releases);
        IF v_missing > 0 THEN
            -- Only a handoff needs the keys.
            WITH gone AS (DELETE FROM {table} WHERE xid = ANY (p_releases) RETURNING xid::text, row_key::text)
            SELECT array_agg(xid), array_agg(row_key), {fn_at_most}(count(*), p_max_rows) INTO v_released, v_freed, v_unused
            FROM (TABLE gone LIMIT p_max_rows + 1) AS first;
            RETURN QUERY SELECT 'released', request, xid, count(*), reason, row_no, holder
                         FROM unnest(v_released) AS xid GROUP BY xid;
        ELSE
            RETURN QUERY
            WITH gone AS (DELETE FROM {table} WHERE xid = ANY (p_releases) RETURNING xid::text)
            SELECT 'released', request, xid, count(*), reason, row_no, holder FROM gone
            WHERE (SELECT {fn_at_most}(count(*), p_max_rows) FROM (TABLE gone LIMIT p_max_rows + 1) AS first) > 0
            GROUP BY xid;
        END IF;
        IF p_closes IS NOT NULL THEN
            INSERT INTO {table_closures} (xid, reason, idle_since) SELECT unnest(p_closes), 'released', now()
            ON CONFLICT (xid) DO UPDATE SET idle_since = excluded.idle_since;
        END IF;
    END IF;
    IF p_others IS NOT NULL THEN
        IF p_max_rows IS NOT NULL THEN
            PERFORM {fn_at_most}(count(*), p_max_rows) FROM (
                SELECT FROM {table} WHERE xid = ANY (ARRAY(
                    SELECT other ->> 'xid' FROM jsonb_array_elements(p_others) AS other
                    WHERE other ->> 'operation' NOT IN ('renew', 'release_rows')))
                LIMIT p_max_rows + 1) AS first;
        END IF;
        FOR v_other IN SELECT jsonb_array_elements(p_others) LOOP
            subject := v_other ->> 'xid';
            SELECT done.verdict, done.amount, done.reason, v_freed || done.freed INTO verdict, amount, reason, v_freed
            FROM {fn_perform}(v_other) AS done;
            RETURN NEXT;
        END LOOP;
        subject := NULL;
        IF {is_partition} THEN
            RETURN QUERY
            SELECT 'stranded', NULL::integer, lease.xid, {fn_micros}(lease.expires_at - clock_timestamp()), NULL, row_no, holder
            FROM {table_leases} lease
            WHERE lease.xid = ANY (ARRAY(SELECT other ->> 'xid' FROM jsonb_array_elements(p_others) AS other
                                         WHERE other ->> 'operation' IN ('release_branch', 'release_rows')))
              AND NOT EXISTS (SELECT FROM {table} WHERE xid = lease.xid OFFSET 0);
        END IF;
    END IF;
    IF p_xids IS NULL THEN
        RETURN;
    END IF;

    -- 5. The handoff: a row passes to its next holder in the commit that releases it.
    IF v_missing > 0 THEN
        verdict := 'contended';
        RETURN NEXT;
        IF v_freed IS NOT NULL THEN
            INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
            SELECT * FROM {fn_new_rows}(p_xids, p_branches, p_transaction_ids, p_owners,
                p_resources, p_tables, p_row_requests, p_row_tables, p_row_pks, v_now)
            -- Written so that the keys are hashed, and not joined in a loop.
            WHERE (row_key IN (SELECT unnest(v_freed))) IS TRUE AND xid <> ALL (v_closed)
            ON CONFLICT DO NOTHING;
            GET DIAGNOSTICS v_inserted = ROW_COUNT;
            v_missing := v_missing - v_inserted;
        END IF;
    END IF;

    -- 6. Judge the acquires, if a row is still missing or another coordinator has claimed one. The
    -- common batch does not pay for this.
    IF p_gives_way IS NOT NULL THEN
        v_keys := {fn_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks);
        v_claimed := {fn_claimed_rows}(v_coordinator, p_xids, p_gives_way, p_row_requests, v_keys);
    END IF;
    IF v_missing > 0 OR v_claimed IS NOT NULL THEN
        v_keys := coalesce(v_keys, {fn_row_keys}(p_resources, p_tables, p_row_tables, p_row_pks));
        FOR v_judged IN
            SELECT * FROM {fn_judge}(p_xids, p_branches, p_row_requests, v_keys, v_all_new, v_claimed, p_max_holders)
        LOOP
            verdict := v_judged.verdict;
            request := v_judged.request;
            reason := v_judged.reason;
            row_no := v_judged.row_no;
            holder := v_judged.holder;
            RETURN NEXT;
            IF verdict <> 'holder' THEN
                v_refused := v_refused || request;
            END IF;
        END LOOP;
    END IF;

    -- 7. Write the leases, and draw the fence. Drawn any earlier, it could be older than the fence
    -- of someone who held the row in between.
    IF p_leases_ms IS NOT NULL THEN
        INSERT INTO {table_leases} AS lease (xid, expires_at, renewed_at)
        SELECT asked.xid, clock_timestamp() + max(asked.ms) * interval '1 ms', clock_timestamp()
        FROM unnest(p_xids, p_leases_ms) WITH ORDINALITY AS asked (xid, ms, number)
        WHERE asked.ms IS NOT NULL AND (asked.number = ANY (v_refused)) IS NOT TRUE
          -- A closed xid was granted only a repeat, which changes nothing.
          AND asked.xid <> ALL (v_closed)
        GROUP BY asked.xid
        ON CONFLICT (xid) DO UPDATE
        SET expires_at = greatest(lease.expires_at, excluded.expires_at), renewed_at = excluded.renewed_at;
    END IF;
    verdict := 'fence';
    amount := {fn_draw_fence}();
    RETURN NEXT;
END $$;

-- A caller who is alone has nobody to share the fixed cost of `apply` with, which is a third of its
-- time. These two do what `apply` does, in the same order, for a batch of just one plain request.

-- Returns the fence. If the xid is closed or a row is taken, it changes nothing and returns null, and
-- `apply` has to decide. The rows are sorted, with one element each in the two arrays.
CREATE FUNCTION {fn_apply_acquire}(
    p_session bigint, p_lock_timeout text, p_xid text, p_branch bigint, p_transaction_id bigint, p_owner text,
    p_resource text, p_tables text[], p_pks text[]
) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
AS $$
DECLARE
    v_now timestamp(0) := localtimestamp;
    v_unused text := set_config('lock_timeout', p_lock_timeout, true);
BEGIN
    v_unused := {fn_lock_session}(p_session);
    v_unused := pg_advisory_xact_lock({fn_xid_lock}(p_xid));
    BEGIN
        INSERT INTO {table} (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified, owner)
        SELECT concat_ws('^^^', p_resource, table_name, pk), p_xid, p_transaction_id, p_branch,
               p_resource, table_name, pk, v_now, v_now, p_owner
        FROM (SELECT unnest(p_tables), unnest(p_pks)) AS named (table_name, pk)
        WHERE NOT EXISTS (SELECT FROM {table_closures} WHERE xid = p_xid);
    EXCEPTION WHEN unique_violation THEN
        RETURN NULL;
    END;
    RETURN CASE WHEN FOUND THEN {fn_draw_fence}() END;
END $$;

-- Returns the number of rows that it has freed.
CREATE FUNCTION {fn_apply_release}(p_session bigint, p_lock_timeout text, p_xid text, p_close boolean, p_max_rows integer)
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
SET jit = off
AS $$
DECLARE
    v_unused text := set_config('lock_timeout', p_lock_timeout, true);
    v_freed bigint;
BEGIN
    v_unused := {fn_lock_session}(p_session);
    v_unused := pg_advisory_xact_lock({fn_xid_lock}(p_xid));
    DELETE FROM {table_leases} WHERE xid = p_xid;
    WITH gone AS (DELETE FROM {table} WHERE xid = p_xid RETURNING 1)
    SELECT {fn_at_most}(count(*), p_max_rows) INTO v_freed FROM (TABLE gone LIMIT p_max_rows + 1) AS first;
    IF p_close THEN
        INSERT INTO {table_closures} (xid, reason, idle_since) VALUES (p_xid, 'released', now())
        ON CONFLICT (xid) DO UPDATE SET idle_since = excluded.idle_since;
    END IF;
    RETURN v_freed;
END $$;

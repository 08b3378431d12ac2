-- Tells other coordinators of the rows that they wait for and that have come free or been marked.
-- It is no part of a batch, because commits that notify wait for each other.
CREATE FUNCTION {fn_wake}(p_coordinator bigint, p_unwanted_rows text[]) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '100ms' AS $$
DECLARE
    v_woken tid[];
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    -- Others would give way to these claims of ours, and the rows would lie idle.
    IF p_unwanted_rows IS NOT NULL THEN
        DELETE FROM {table_claims} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table_claims}
            WHERE row_key = ANY (p_unwanted_rows) AND coordinator = p_coordinator FOR UPDATE SKIP LOCKED));
    END IF;

    WITH changed AS MATERIALIZED (
        SELECT claim.ctid AS place, claim.coordinator, claim.row_key
        FROM {table_claims} claim
        LEFT JOIN LATERAL (SELECT status FROM {table} WHERE row_key = claim.row_key OFFSET 0) l ON true
        WHERE claim.coordinator <> p_coordinator AND claim.wake_until > now()
          AND l.status IS DISTINCT FROM claim.seen_status
          -- Of those who want a free row, all but the first would only come to give way.
          AND NOT (l.status IS NULL AND claim.expires_at > now() AND EXISTS (
              SELECT FROM {table_claims} older
              WHERE older.row_key = claim.row_key AND older.expires_at > now()
                AND (older.since, older.coordinator) < (claim.since, claim.coordinator) OFFSET 0))
    )
    SELECT array_agg(place) INTO v_woken FROM changed, pg_notify('rowlock_' || to_hex(coordinator), row_key);

    IF v_woken IS NOT NULL THEN
        UPDATE {table_claims} SET wake_until = NULL WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table_claims} WHERE ctid = ANY (v_woken) FOR UPDATE SKIP LOCKED));
    END IF;
END $$;

-- The advisory lock that every write to an xid takes first. It serialises that xid's acquires,
-- releases, closing, renewal and expiry on all coordinators, and delays no other xid.
CREATE FUNCTION {table_xid_lock}(p_xid text) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT hashtextextended(p_xid, '{table}'::regclass::oid::bigint) $$;

CREATE FUNCTION {table_micros}(p_span interval) RETURNS bigint LANGUAGE sql IMMUTABLE
AS $$ SELECT (date_part('epoch', p_span) * 1e6)::bigint $$;

-- A lock, in the order in which the coordinator reads its fields.
CREATE FUNCTION {table_describe}(l {table}) RETURNS text LANGUAGE sql STABLE
AS $$
    SELECT json_build_array(
        l.row_key, l.resource_id, l.table_name, l.pk, l.xid, l.transaction_id, l.branch_id, l.owner,
        l.status, {table_micros}(l.since - timestamptz 'epoch'), {table_micros}(now() - l.since))::text
$$;

-- Makes this transaction fit to decide about locks, whatever the server's defaults are.
CREATE FUNCTION {table_begin}() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- At a stricter level, what is read after a lock would be older than the lock.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'rowlock needs default_transaction_isolation = ''read committed'' for its database user';
    END IF;
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

CREATE FUNCTION {table_row_keys}(p_resources text[], p_tables text[], p_row_tables integer[], p_row_pks text[])
RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT concat_ws('^^^', p_resources[t], p_tables[t], pk)
                 FROM (SELECT unnest(p_row_tables), unnest(p_row_pks)) AS w (t, pk));
END $$;

-- What keeps vacuum from removing dead rows: the oldest of the writers in any database of the
-- cluster, the snapshots in this one, the prepared transactions and the standbys. Every role sees
-- their transaction ids, but only some see when another role's session began its transaction.
SELECT what, horizon::text, age(horizon)::bigint AS lag, {fn_micros}(now() - since) AS age_micros
FROM (
    SELECT format('a transaction of backend %s in database %s', pid, datname), backend_xid, xact_start
    FROM pg_stat_activity WHERE pid <> pg_backend_pid()
    UNION ALL
    SELECT format('a snapshot of backend %s', pid), backend_xmin, xact_start
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND datname = current_database()
      AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    UNION ALL
    SELECT format('the standby that backend %s serves', pid), backend_xmin, NULL
    FROM pg_stat_activity WHERE datid IS NULL
    UNION ALL
    SELECT format('the prepared transaction %s', gid), transaction, prepared FROM pg_prepared_xacts
    UNION ALL
    SELECT format('the replication slot %s', slot_name), xmin, NULL FROM pg_replication_slots
) AS blockers (what, horizon, since)
WHERE horizon IS NOT NULL
-- A snapshot's horizon is the oldest writer of its time, so of two equals the writer is the cause.
ORDER BY age(horizon) DESC, starts_with(what, 'a snapshot'), since
LIMIT 1

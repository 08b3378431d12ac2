-- The waits of all coordinators but $1.
SELECT c.name AS coordinator, w.xid, w.branch_id, w.owner, w.resource_id, w.tables, w.pks,
       {fn_micros}(now() - w.since) AS waited_micros, {fn_micros}(w.until - now()) AS remaining_micros
FROM {table_waits} w JOIN {table_coordinators} c ON c.id = w.coordinator
WHERE c.id <> $1 AND c.alive_until > now() AND w.until > now()

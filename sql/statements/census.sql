SELECT count(*) AS locks, {fn_micros}(now() - min(since)) AS oldest_micros,
       CASE WHEN bool_or(status = 1) THEN
           (SELECT {fn_micros}(now() - min({marked_at})) FROM {table} l WHERE l.status = 1)
       END AS oldest_rollback_micros
FROM {table}

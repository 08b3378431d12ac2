SELECT count(*) AS locks, {fn_micros}(now() - min(since)) AS oldest_micros FROM {table}

SELECT count(*), {table_micros}(now() - min(since)) FROM {table}

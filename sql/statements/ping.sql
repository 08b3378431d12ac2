SELECT EXISTS (SELECT FROM {table_sessions} WHERE id = $1) AND NOT current_setting('transaction_read_only')::boolean

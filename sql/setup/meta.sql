SELECT key_mode, cursor_key FROM {table_meta}

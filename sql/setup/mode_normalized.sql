-- A writer that spells a row differently fails here, instead of being granted it a second time.
ALTER TABLE {table} ADD CONSTRAINT {name_normalized} CHECK (
    row_key = resource_id || '^^^' || lower(btrim(table_name, E' \t\n\f\r') COLLATE "C")
                          || '^^^' || btrim(pk, E' \t\n\f\r'));

UPDATE {table_meta} SET key_mode = 'normalized';

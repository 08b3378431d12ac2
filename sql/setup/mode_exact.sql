ALTER TABLE {table} DROP CONSTRAINT {name_normalized};

UPDATE {table_meta} SET key_mode = 'exact';

-- Whether the backend was started by our own first packet, and so is not a pooler's.
SELECT count(*) = 2 FROM pg_settings
WHERE source = 'client' AND (name, reset_val) IN (('application_name', $1), ('client_encoding', 'UTF8'))

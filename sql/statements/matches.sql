-- A filter. The statement is planned with its values, so the unused conditions vanish.
    ($2 IS NULL OR l.transaction_id = $2)
AND ($3 IS NULL OR $3 = ANY (l.branch_id || l.more_branches))
AND ($4 IS NULL OR l.resource_id = ANY ($4))
AND ($5 IS NULL OR l.table_name = $5)
AND ($6 IS NULL OR l.pk = $6)
AND ($7 IS NULL OR l.owner = $7)
AND ($8 IS NULL OR (l.status = 1) = $8)
AND ($9 IS NULL OR now() - l.since >= $9 * interval '1 ms')

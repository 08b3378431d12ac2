-- The columns of a lock. A table that Seata created may have other types than ours.
(holder).row_key::text, (holder).resource_id::text, (holder).table_name::text, (holder).pk::text,
(holder).xid::text, (holder).transaction_id::bigint, (holder).branch_id::bigint, (holder).owner,
(holder).status::integer, (holder).since, now()

SELECT verdict, request, subject, amount, reason, row_no, {holder}
FROM {fn_apply}(
    p_session         => $1,
    p_lock_timeout    => $2,
    p_all_xids        => $3,
    p_xids            => $4,
    p_branches        => $5,
    p_transaction_ids => $6,
    p_owners          => $7,
    p_leases_ms       => $8,
    p_gives_way       => $9,
    p_resources       => $10,
    p_tables          => $11,
    p_row_requests    => $12,
    p_row_tables      => $13,
    p_row_pks         => $14,
    p_releases        => $15,
    p_closes          => $16,
    p_others          => $17::jsonb,
    p_max_rows        => $18,
    p_expected        => $19,
    p_max_holders     => $20)
{routed}

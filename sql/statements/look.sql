SELECT row_no, {holder}
FROM {fn_look}(
    p_session      => $1,
    p_lock_timeout => $2,
    p_needs_proof  => $3,
    p_except       => $4,
    p_claims_ms    => $5,
    p_wakes_ms     => $6,
    p_resources    => $7,
    p_tables       => $8,
    p_row_requests => $9,
    p_row_tables   => $10,
    p_row_pks      => $11,
    p_max_holders  => $12)
{routed}

-- There is a row even if no coordinator is alive, since it also carries the database's clock.
SELECT {fn_micros}(clock_timestamp() - timestamptz 'epoch') AS now_micros, alive.coordinator, alive.bulletin
FROM (SELECT) AS always
LEFT JOIN {fn_exchange}(
    p_coordinator   => $1,
    p_name          => $2,
    p_version       => $3,
    p_lifetime_ms   => $4,
    p_bulletin      => $5,
    p_starts_afresh => $6,
    p_began         => $7::jsonb,
    p_ended         => $8) AS alive ON true

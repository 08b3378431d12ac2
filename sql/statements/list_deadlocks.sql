SELECT at, coordinator, cycle FROM {table_deadlocks} ORDER BY id DESC LIMIT $1

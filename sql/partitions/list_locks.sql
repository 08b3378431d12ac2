SELECT * FROM ({each_list_locks}) AS pages ORDER BY position COLLATE "C" LIMIT $11

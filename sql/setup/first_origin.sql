UPDATE {table_meta} SET fence_origin = {fn_origin}();

"""Tasks over all rows, on this process's threads or on Ray."""

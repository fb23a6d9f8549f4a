"""One way from any table to rows: what its columns hold, which to take, and how to read them."""

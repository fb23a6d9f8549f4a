"""Reading rows: one reader for each format, behind the `Vectors` type."""

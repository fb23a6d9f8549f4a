"""One reader for each file format."""

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
"""The endings that compressed text may have, and pyarrow's name for each."""

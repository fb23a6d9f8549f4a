"""One home for each kind of code: its training, size, tables and faiss form."""

"""Building, searching, updating and saving a stock faiss index."""

"""What every job needs: threads and seeds, a memory budget, safe writing, and faiss."""

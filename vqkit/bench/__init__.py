"""`python -m vqkit.bench`: vqkit beside its peers, and the source papers' experiments."""
